//! A report as one HTML page.

use std::fmt::{self, Formatter};

use super::{
    finding::Finding,
    outcome::Run,
    timeline::{Lane, Moment},
};
use crate::text::markup;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;

const LANES: [(Lane, &str); 3] =
    [(Lane::Operator, "Operator"), (Lane::Watch, "Watch"), (Lane::Server, "Server")];

pub(super) struct Page<'a> {
    pub verdict: &'a str,
    pub runs: &'a [Run],
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { verdict, runs } = self;
        writeln!(
            f,
            "{HEAD}\n<title>trueup race: {verdict}</title>\n<style>\n{}</style>",
            include_str!("page.css")
        )?;
        writeln!(
            f,
            "<main>\n<p class=\"brand\">trueup race</p>\n<h1>{verdict}</h1>\n<ul class=\"runs\">"
        )?;
        for (index, run) in runs.iter().enumerate() {
            let (word, mut name) = (run.outcome.word(), markup(&run.name));
            if !run.timeline.is_empty() {
                name = format!(r##"<a href="#run-{index}">{name}</a>"##);
            }
            writeln!(
                f,
                r#"<li><b class="{word}">{word}</b> {name} <small>{}</small>"#,
                markup(&run.summary())
            )?;
        }
        writeln!(f, "</ul>")?;

        let mut runs: Vec<_> =
            runs.iter().enumerate().filter(|(_, run)| !run.timeline.is_empty()).collect();
        runs.sort_by_key(|(_, run)| run.finding().is_none());
        for (index, run) in runs {
            writeln!(f, r#"<section id="run-{index}">"#)?;
            match run.finding() {
                Some(found) => finding(f, found)?,
                None => writeln!(f, "<h2>{}</h2>", markup(&run.name))?,
            }
            chart(f, run)?;
            table(f, run)?;
            writeln!(f, "</section>")?;
        }
        writeln!(f, "</main>\n</html>")
    }
}

fn finding(f: &mut Formatter<'_>, finding: &Finding) -> fmt::Result {
    writeln!(f, "<h2>{}</h2>\n<ul class=\"differences\">", markup(&finding.title))?;
    finding.differences().try_for_each(|difference| writeln!(f, "<li>{}", markup(difference)))?;
    writeln!(f, "</ul>\n<ol class=\"story\">")?;
    for line in &finding.story {
        writeln!(f, "<li><small>{:.3} s</small> {}", line.seconds, markup(&line.text))?;
    }
    writeln!(f, "</ol>\n<p><b>Fix:</b> {}</p>", markup(&finding.fix.replace('\n', " ")))
}

/// Three lanes over time, with the lines of the story numbered above them.
fn chart(f: &mut Formatter<'_>, run: &Run) -> fmt::Result {
    // The wait for the operator's first request, and for quiet at the end, would only squeeze the rest.
    let mut shown = run
        .timeline
        .iter()
        .filter(|moment| moment.lane == Lane::Operator)
        .map(|moment| moment.seconds);
    let start = shown.next().unwrap_or(0.0);
    let span = run.timeline.last().map_or(0.0, |moment| moment.seconds - start).max(0.1);
    let x = |seconds: f64| 90.0 + 890.0 * ((seconds - start) / span).clamp(0.0, 1.0);
    let y = |lane| 55 + 36 * LANES.iter().position(|(other, _)| *other == lane).unwrap_or(0);

    writeln!(
        f,
        r#"<svg viewBox="0 0 1000 172" role="img" aria-label="Timeline; the table below has the same moments">"#
    )?;
    for (lane, name) in LANES {
        let y = y(lane);
        writeln!(
            f,
            r#"<text x="0" y="{}">{name}</text><path class="lane" d="M90 {y}H980"/>"#,
            y + 4
        )?;
    }
    for tick in 0..=5 {
        let seconds = start + span * f64::from(tick) / 5.0;
        writeln!(f, r#"<text class="tick" x="{:.1}" y="166">{seconds:.2} s</text>"#, x(seconds))?;
    }
    for moment in run.timeline.iter().filter(|moment| moment.seconds >= start) {
        let (at, y, class) = (x(moment.seconds), y(moment.lane), class(moment));
        let title = format!("<title>{:.3} s: {}</title>", moment.seconds, markup(&moment.text));
        if let Some(since) = moment.withheld_since {
            writeln!(f, r#"<path class="withheld" d="M{:.1} {y}H{at:.1}"/>"#, x(since))?;
        }
        match moment.lane {
            Lane::Race => writeln!(f, r#"<path class="mark" d="M{at:.1} 36V146">{title}</path>"#)?,
            _ => writeln!(
                f,
                r#"<circle class="{class}" cx="{at:.1}" cy="{y}" r="4">{title}</circle>"#
            )?,
        }
    }
    let mut free = 0.0;
    for (line, number) in run.finding().iter().flat_map(|finding| &finding.story).zip(1..) {
        let (at, label) = (x(line.seconds), x(line.seconds).max(free));
        free = label + 16.0;
        writeln!(
            f,
            r#"<path class="pin" d="M{label:.1} 18L{at:.1} 36V44"/><text class="number" x="{label:.1}" y="14">{number}</text>"#
        )?;
    }
    writeln!(
        f,
        "</svg>\n<p><small>Red: touched by the fault. Bar: an event on hold. Dashes: a move by trueup race.</small></p>"
    )
}

fn table(f: &mut Formatter<'_>, run: &Run) -> fmt::Result {
    let open = if run.finding().is_some() { " open" } else { "" };
    writeln!(f, "<details{open}><summary>Every moment</summary>\n<div class=\"scroll\"><table>")?;
    writeln!(f, "<thead><tr><th>Time<th>Operator<th>Watch<th>Server<tbody>")?;
    for moment in &run.timeline {
        write!(f, "<tr><td>{:.3}", moment.seconds)?;
        let (class, text) = (class(moment), markup(&moment.text));
        if moment.lane == Lane::Race {
            writeln!(f, r#"<td class="move" colspan="3">{text}"#)?;
            continue;
        }
        for (lane, _) in LANES {
            if lane == moment.lane {
                write!(f, r#"<td class="{class}">{text}"#)
            } else {
                write!(f, "<td>")
            }?;
        }
        writeln!(f)?;
    }
    writeln!(f, "</table></div>")?;
    if run.moments_left_out > 0 {
        writeln!(f, "<p><small>{} later moments are left out.</small></p>", run.moments_left_out)?;
    }
    writeln!(f, "</details>")
}

fn class(moment: &Moment) -> &'static str {
    if moment.faulted { "faulted" } else { "plain" }
}
