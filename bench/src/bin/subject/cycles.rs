//! Starts and stops one controller after another, and notes what the process holds at rest.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use trueup::{Action, Context, Controller, Error, Handle, Manager, Source};

use crate::notes::note;

const NAME: &str = "cycled";

pub async fn run(home: Config, warm_up: usize, cycles: usize) -> Result<()> {
    // Not the manager's client, whose writes would reach the store without the watch.
    let maps = Api::<ConfigMap>::default_namespaced(Client::try_from(home.clone())?);
    let labels = Some([(NAME.into(), "yes".into())].into());
    let metadata = ObjectMeta { name: Some(NAME.into()), labels, ..Default::default() };
    maps.create(&Default::default(), &ConfigMap { metadata, ..Default::default() }).await?;

    let manager = Manager::new(home)?;
    let handle = manager.handle();
    let drive = async {
        for stretch in [0..warm_up, warm_up..warm_up + cycles] {
            note("begin", &[]);
            for number in stretch {
                cycle(&handle, &maps, number).await?;
            }
            note("end", &[]);
            // `stop` doesn't wait for the watches to end.
            tokio::time::sleep(Duration::from_secs(1)).await;
            note("rest", &holdings()?);
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = manager.run() => Ok(ended?),
        failed = drive => failed,
    }
}

/// The controller has a name and a selector that none had before. It makes a first pass, and then
/// answers a question that only its watch can have brought.
async fn cycle(handle: &Handle, maps: &Api<ConfigMap>, number: usize) -> Result<()> {
    let (sender, mut answered) = watch::channel(None);
    let roots = Source::all().matching(format!("{NAME},cycle!={number}").parse()?);
    let controller = Controller::with_roots(roots, move |map, cx| answer(map, cx, sender.clone()));
    let running = handle.start(controller.name(format!("cycle-{number}"))).await?;
    answered.wait_for(Option::is_some).await?;
    let question = number.to_string();
    maps.patch(NAME, &Default::default(), &annotation("question", &question)).await?;
    answered.wait_for(|answer| answer.as_ref() == Some(&question)).await?;
    running.stop().await;
    Ok(())
}

async fn answer(
    map: Arc<ConfigMap>,
    cx: Context<ConfigMap>,
    answered: watch::Sender<Option<String>>,
) -> Result<Action, Error> {
    let read = |name: &str| map.annotations().get(name).cloned().unwrap_or_default();
    let question = read("question");
    if read("answer") != question {
        let patch = annotation("answer", &question);
        cx.api::<ConfigMap>().patch(NAME, &Default::default(), &patch).await?;
    }
    answered.send_replace(Some(question));
    Ok(Action::await_change())
}

fn annotation(name: &str, value: &str) -> Patch<serde_json::Value> {
    Patch::Merge(json!({"metadata": {"annotations": {name: value}}}))
}

/// Tasks, descriptors, and KiB of resident memory without the program's own pages.
fn holdings() -> Result<[usize; 3]> {
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    // One of them is this listing's.
    let descriptors = std::fs::read_dir("/proc/self/fd")?.count() - 1;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kib = kib.context("the kernel doesn't tell RssAnon")?.trim_end_matches("kB").trim();
    Ok([tasks, descriptors, kib.parse()?])
}
