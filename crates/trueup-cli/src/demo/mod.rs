//! `trueup demo`: the same reconciler on kube-runtime and on trueup, judged by what the server saw.

mod reconciler;

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, CustomResourceExt, core::PartialObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{ControlPlane, Counts, Fault, Ledger, Match, Proxy};

pub use self::reconciler::on_kube_runtime;
use crate::terminal::{self, BOLD, GREEN, RED};

const SETS: usize = 20;
const REPLICAS: usize = 10;
const WANTED: usize = SETS * REPLICAS;
const LAG: Duration = Duration::from_secs(2);
/// A run that has made a surplus and is still writing by then is stopped, and shown as it stands.
const LONGEST_RUN: Duration = Duration::from_secs(10);
const PLOT_WIDTH: usize = 32;
const PLOT_HEIGHT: usize = 6;

#[derive(Clone, Copy)]
enum Runtime {
    Kube,
    Trueup,
}

struct Run {
    counts: Counts,
    finished: bool,
    /// The number of pods after each change, by the time since the start.
    pods: Vec<(Duration, usize)>,
}

pub async fn run() -> Result<()> {
    terminal::print(&format!(
        "One reconciler: count the pods in the cache, and create or delete the difference.\n\
         {SETS} PodSets of {REPLICAS} on a local kube-apiserver, so the right answer is {WANTED} pods.\n"
    ))?;
    let plane = ControlPlane::builder().crds([PodSet::crd()]).start().await?;
    for (title, lose_replies) in [
        ("The pod watch is 2 s behind", false),
        ("The same, and every 7th create loses its reply", true),
    ] {
        terminal::print(&format!("\n{BOLD}{title}{BOLD:#}\n"))?;
        let runs = tokio::try_join!(
            measure(&plane, Runtime::Kube, lose_replies),
            measure(&plane, Runtime::Trueup, lose_replies)
        )?;
        terminal::print(&render(&runs.into()))?;
    }
    Ok(())
}

async fn measure(plane: &ControlPlane, runtime: Runtime, lose_replies: bool) -> Result<Run> {
    let (namespace, proxy) = (plane.namespace().await?, plane.proxy().await?);
    proxy.delay_events("pods", LAG);
    let _rule =
        lose_replies.then(|| proxy.inject(Match::create("pods").every(7), Fault::LoseReply));
    let sets = Api::<PodSet>::namespaced(plane.client(), &namespace);
    for number in 0..SETS {
        let set =
            json!({"metadata": {"name": format!("set-{number}")}, "spec": {"replicas": REPLICAS}});
        sets.create(&Default::default(), &serde_json::from_value(set)?).await?;
    }
    let ledger =
        Ledger::start(Api::<PartialObjectMeta<Pod>>::namespaced(plane.client(), &namespace))
            .await?;

    let began = Instant::now();
    let controller = async {
        match runtime {
            Runtime::Kube => on_kube_runtime(proxy.client(), Some(&namespace)).await,
            Runtime::Trueup => reconciler::on_trueup(proxy.config(), &namespace).await?,
        }
        anyhow::Ok(())
    };
    let converged = async {
        ledger.until(|counts| counts.created >= WANTED).await?;
        until_quiet(&proxy).await;
        anyhow::Ok(true)
    };
    let overshot = async {
        sleep(LONGEST_RUN).await;
        ledger.until(|counts| counts.created > WANTED).await.map(|_| false)
    };
    let finished = tokio::select! {
        result = controller => { result?; bail!("the controller stopped by itself") }
        finished = converged => finished?,
        Ok(finished) = overshot => finished,
    };
    let counts = ledger.sync().await?;
    let pods = ledger
        .history()
        .iter()
        .map(|entry| (Instant::from(entry.at) - began, entry.counts.live))
        .collect();
    Ok(Run { counts, finished, pods })
}

/// Returns once the controller has seen the events of its last write, and has written no more.
async fn until_quiet(proxy: &Proxy) {
    loop {
        let last = proxy.requests(Match::writes()).last().map(|write| write.at.elapsed());
        match (LAG + Duration::from_millis(500)).checked_sub(last.unwrap_or_default()) {
            Some(remaining) => sleep(remaining).await,
            None => return,
        }
    }
}

fn render(runs: &[Run; 2]) -> String {
    let row = |label: &str, cells: [String; 2]| {
        format!("  {label:>14}  {}  {}\n", cells[0], cells[1].trim_end())
    };
    let plain = |text: &str| format!("{text:PLOT_WIDTH$}");
    let counts = |label: &str, right: usize, count: fn(&Counts) -> usize| {
        row(
            label,
            runs.each_ref().map(|run| {
                let style = if count(&run.counts) == right { GREEN } else { RED };
                format!(
                    "{style}{}{style:#}{}",
                    count(&run.counts),
                    &plain("")[count(&run.counts).to_string().len()..]
                )
            }),
        )
    };
    let mut text = row("", [plain("kube-runtime"), plain("trueup")]);
    text += &counts("pods created", WANTED, |counts| counts.created);
    text += &counts("pods deleted", 0, |counts| counts.deleted);
    text += &counts("most at once", WANTED, |counts| counts.peak);
    text += &counts("at the end", WANTED, |counts| counts.live);

    let top = runs.iter().map(|run| run.counts.peak).fold(WANTED, usize::max);
    let span =
        runs.iter().filter_map(|run| run.pods.last()).map(|(at, _)| *at).max().unwrap_or_default()
            + LAG / 2;
    for line in (0..PLOT_HEIGHT).rev() {
        let label = if line == PLOT_HEIGHT - 1 { format!("{top} pods") } else { String::new() };
        text += &row(&label, runs.each_ref().map(|run| plot_line(run, line, top, span)));
    }
    let axis = |run: &Run| {
        format!(
            "0{:>1$}",
            format!(
                "{}{:.0} s",
                if run.finished { "" } else { "still writing at " },
                span.as_secs_f64()
            ),
            PLOT_WIDTH - 1
        )
    };
    text + &row("", runs.each_ref().map(axis))
}

/// One line of a bar chart of pods over time, counted from the bottom.
fn plot_line(run: &Run, line: usize, top: usize, span: Duration) -> String {
    const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar = |column: usize| {
        let until = span.mul_f64((column + 1) as f64 / PLOT_WIDTH as f64);
        let pods =
            run.pods.iter().take_while(|(at, _)| *at <= until).last().map_or(0, |(_, pods)| *pods);
        EIGHTHS[(pods * PLOT_HEIGHT * 8).div_ceil(top).saturating_sub(line * 8).min(8)]
    };
    (0..PLOT_WIDTH).map(bar).collect()
}
