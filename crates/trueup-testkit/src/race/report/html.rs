//! A report as one HTML page.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use trueup_judge::plain_line;

use super::{
    finding::Finding,
    outcome::Run,
    timeline::{Lane, Moment},
};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

const LANES: [(Lane, &str); 3] =
    [(Lane::Operator, "Operator"), (Lane::Watch, "Watch"), (Lane::Server, "Server")];

pub(super) fn page(verdict: &str, notes: &[String], runs: &[Run]) -> Markup {
    let mut sections: Vec<_> =
        runs.iter().enumerate().filter(|(_, run)| !run.timeline.is_empty()).collect();
    sections.sort_by_key(|(_, run)| run.finding().is_none());
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content=(POLICY);
            title { "trueup race: " (verdict) }
            style { (PreEscaped(include_str!("page.css"))) }
            main {
                p.brand { "trueup race" }
                h1 { (verdict) }
                @for note in notes { p { small { "Note: " (plain_line(note)) "." } } }
                ul.runs { @for (index, run) in runs.iter().enumerate() { (list_item(index, run)) } }
                @for (index, run) in sections {
                    section id={ "run-" (index) } {
                        @match run.finding() {
                            Some(found) => { (finding(found)) }
                            None => { h2 { (plain_line(&run.name)) } }
                        }
                        (chart(run))
                        (table(run))
                    }
                }
            }
        }
    }
}

fn list_item(index: usize, run: &Run) -> Markup {
    let (word, name) = (run.outcome.word(), plain_line(&run.name));
    html! {
        li {
            b class=(word) { (word) } " "
            @if run.timeline.is_empty() { (name) } @else { a href={ "#run-" (index) } { (name) } }
            " " small { (plain_line(&run.summary())) }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        h2 { (plain_line(&finding.title)) }
        ul.differences { @for text in finding.differences() { li { (plain_line(text)) } } }
        ol.story {
            @for line in &finding.story {
                li { small { (format!("{:.3} s", line.seconds)) } " " (plain_line(&line.text)) }
            }
        }
        p { b { "Fix:" } " " (finding.fix.replace('\n', " ")) }
    }
}

/// Three lanes over time, with the lines of the story numbered above them.
fn chart(run: &Run) -> Markup {
    // The wait for the operator's first request, and for quiet at the end, would only squeeze the rest.
    let first = run.timeline.iter().find(|moment| moment.lane == Lane::Operator);
    let start = first.map_or(0.0, |moment| moment.seconds);
    let span = run.timeline.last().map_or(0.0, |moment| moment.seconds - start).max(0.1);
    let x = |seconds: f64| 90.0 + 890.0 * ((seconds - start) / span).clamp(0.0, 1.0);
    let y = |lane| 55 + 36 * LANES.iter().position(|(other, _)| *other == lane).unwrap_or(0);

    // Each line's place, and its number's, which moves right to stay clear of the one before.
    let story = run.finding().into_iter().flat_map(|finding| &finding.story);
    let pins = story.scan(0.0, |free, line| {
        let (at, label) = (x(line.seconds), x(line.seconds).max(*free));
        *free = label + 16.0;
        Some((at, label))
    });
    html! {
        svg viewBox="0 0 1000 172" role="img"
            aria-label="Timeline; the table below has the same moments" {
            @for (lane, name) in LANES {
                text x="0" y=(y(lane) + 4) { (name) }
                path.lane d={ "M90 " (y(lane)) "H980" } {}
            }
            @for tick in 0..=5 {
                @let seconds = start + span * f64::from(tick) / 5.0;
                text.tick x=(format!("{:.1}", x(seconds))) y="166" { (format!("{seconds:.2} s")) }
            }
            @for moment in run.timeline.iter().filter(|moment| moment.seconds >= start) {
                @let (at, y) = (format!("{:.1}", x(moment.seconds)), y(moment.lane));
                @let tip = format!("{:.3} s: {}", moment.seconds, plain_line(&moment.text));
                @if let Some(since) = moment.withheld_since {
                    path.withheld d=(format!("M{:.1} {y}H{at}", x(since))) {}
                }
                @if moment.lane == Lane::Race {
                    path.mark d={ "M" (at) " 36V146" } { title { (tip) } }
                } @else {
                    circle class=(class(moment)) cx=(at) cy=(y) r="4" { title { (tip) } }
                }
            }
            @for (index, (at, label)) in pins.enumerate() {
                path.pin d=(format!("M{label:.1} 18L{at:.1} 36V44")) {}
                text.number x=(format!("{label:.1}")) y="14" { (index + 1) }
            }
        }
        p {
            small {
                "Red: touched by the fault. Bar: an event on hold. Dashes: a move by trueup race."
            }
        }
    }
}

fn table(run: &Run) -> Markup {
    html! {
        details open[run.finding().is_some()] {
            summary { "Every moment" }
            div.scroll {
                table {
                    thead { tr { th { "Time" } @for (_, name) in LANES { th { (name) } } } }
                    tbody { @for moment in &run.timeline { (row(moment)) } }
                }
            }
            @if run.moments_left_out > 0 {
                p { small { (run.moments_left_out) " later moments are left out." } }
            }
        }
    }
}

fn row(moment: &Moment) -> Markup {
    let text = plain_line(&moment.text);
    html! {
        tr {
            td { (format!("{:.3}", moment.seconds)) }
            @if moment.lane == Lane::Race {
                td class="move" colspan="3" { (text) }
            } @else {
                @for (lane, _) in LANES {
                    @if lane == moment.lane { td class=(class(moment)) { (text) } } @else { td {} }
                }
            }
        }
    }
}

fn class(moment: &Moment) -> &'static str {
    if moment.faulted { "faulted" } else { "plain" }
}
