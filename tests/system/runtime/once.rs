//! Effects outside the cluster.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Remote};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{Fault, Match};
use trueup_tests::{Rig, condition};

use super::cloud::{Cloud, Trouble};
use crate::pod_set;

const SEARCHABLE: Remote = Remote::Searchable { delay: Duration::from_millis(700) };
const RECORD: &str = "once.trueup.dev/bucket";
const ANSWER: &str = "settle.trueup.dev/bucket";

/// The bucket's id goes into `status.replicas`.
fn controller(cloud: &Cloud) -> Controller {
    let reconcile = async |set: Arc<PodSet>, cx: Context<PodSet>| {
        let id = cx.once::<Cloud>(set.labels().get("region").cloned().unwrap_or_default()).await?;
        cx.conclude(Ok(Action::await_change()), json!({"replicas": id}), []).await
    };
    Controller::new(reconcile).effect(cloud.clone())
}

fn root_writes() -> Match {
    Match::writes().resource("podsets")
}

fn needs_a_person(set: &Value) -> bool {
    condition(set, "Reconciled")["reason"] == "EffectUnsettled"
}

async fn annotate(rig: &Rig, key: &str, value: impl Into<Value>) {
    rig.patch("PodSet", "web", json!({"metadata": {"annotations": {key: value.into()}}})).await;
}

/// Waits for `done`, and is the person who looks if one is asked for. Returns whether one was.
async fn attend(rig: &Rig, cloud: &Cloud, done: impl Fn(&Value) -> bool) -> bool {
    let set = rig.until("PodSet", "web", |set| done(set) || needs_a_person(set)).await;
    if !done(&set) {
        annotate(rig, ANSWER, cloud.buckets().first().map_or("none".into(), u32::to_string)).await;
        rig.until("PodSet", "web", &done).await;
    }
    !done(&set)
}

fn has_bucket(set: &Value) -> bool {
    set["status"]["replicas"] == 1
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    /// The n-th write to the root meets this fault. One that holds it is followed by a crash.
    AtWrite(usize, Fault),
    /// A hang is followed by a crash.
    InCloud(usize, Trouble),
}

/// Takes a root from its creation to its deletion, and returns the cloud.
async fn life(remote: Remote, mishap: Mishap, is_deleted_at_once: bool) -> Cloud {
    let (rig, cloud) = (Rig::new().await, Cloud::new(remote));
    let case = format!("{remote:?}, {mishap:?}, {is_deleted_at_once}");
    let rule = match mishap {
        Mishap::AtWrite(n, fault) => Some(rig.proxy.inject(root_writes().nth(n), fault)),
        Mishap::InCloud(point, trouble) => {
            cloud.trouble_at(point, trouble);
            None
        }
        Mishap::None => None,
    };
    let is_crash = matches!(
        mishap,
        Mishap::AtWrite(_, Fault::HoldReply | Fault::Block) | Mishap::InCloud(_, Trouble::Hang)
    );
    let first = rig.run(controller(&cloud)).await;
    rig.create(pod_set("web", 0)).await;

    let delete = async || _ = rig.api("PodSet").delete("web", &Default::default()).await;
    let strike = async {
        match (&rule, mishap) {
            (Some(rule), _) => rule.until_hits(1).await.unwrap(),
            (_, Mishap::InCloud(..)) => cloud.until_struck().await,
            _ => {}
        }
        if !is_crash {
            return first;
        }
        drop(first);
        if is_deleted_at_once {
            delete().await;
        }
        rig.run(controller(&cloud)).await
    };
    let user = async {
        let is_settled = |set: &Value| has_bucket(set) || set.is_null();
        let asked = attend(&rig, &cloud, is_settled).await;
        assert!(is_deleted_at_once || cloud.buckets() == [1], "{case}");
        delete().await;
        asked | attend(&rig, &cloud, Value::is_null).await
    };
    let (_operator, asked) = tokio::join!(strike, user);
    assert!(cloud.made() <= 1 && cloud.buckets().is_empty(), "{case}: {:?}", cloud.buckets());
    assert!(remote == Remote::Neither || !asked, "{case}");
    if let Mishap::None = mishap {
        assert_eq!((cloud.makes(), rig.proxy.count(root_writes())), (1, 2 + 1), "{case}");
    }
    cloud
}

async fn every_mishap(remote: Remote) {
    let points = life(remote, Mishap::None, false).await.points();
    let mut cases = Vec::new();
    for write in 1..=3 {
        let late = Fault::CommitLate(Duration::from_millis(300));
        for fault in [Fault::LoseReply, late, Fault::HoldReply, Fault::Block] {
            cases.push((Mishap::AtWrite(write, fault), false));
        }
        cases.extend(
            [Fault::HoldReply, Fault::Block].map(|fault| (Mishap::AtWrite(write, fault), true)),
        );
    }
    for point in 1..=points {
        for (trouble, is_deleted) in
            [(Trouble::Fail, false), (Trouble::Hang, false), (Trouble::Hang, true)]
        {
            cases.push((Mishap::InCloud(point, trouble), is_deleted));
        }
    }
    let run = async |(mishap, is_deleted)| _ = life(remote, mishap, is_deleted).await;
    stream::iter(cases).for_each_concurrent(6, run).await;
}

#[tokio::test]
async fn a_remote_that_honours_tokens_never_has_a_duplicate_or_an_orphan() {
    every_mishap(Remote::HonoursToken).await;
}

#[tokio::test]
async fn a_remote_whose_search_lags_never_has_a_duplicate_or_an_orphan() {
    every_mishap(SEARCHABLE).await;
}

#[tokio::test]
async fn a_remote_that_offers_neither_has_none_either_once_a_person_has_looked() {
    every_mishap(Remote::Neither).await;
}

#[tokio::test]
async fn a_call_in_doubt_is_never_repeated_and_the_root_says_how_to_settle_it() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Remote::Neither));
    cloud.trouble_at(2, Trouble::Fail);
    let operator = rig.run(controller(&cloud)).await;
    rig.create(pod_set("web", 0)).await;
    assert!(rig.until_event("EffectUnsettled").await.contains(&format!("{ANSWER}=OUTPUT")));
    operator.poke(&rig, "PodSet", "web").await;

    annotate(&rig, ANSWER, "the first one").await;
    let says = |set: &Value| {
        condition(set, "Reconciled")["message"].to_string().contains("not its output")
    };
    rig.until("PodSet", "web", says).await;
    annotate(&rig, ANSWER, " 1\n").await;
    let set = rig.until("PodSet", "web", has_bucket).await;
    assert_eq!((cloud.makes(), &set["metadata"]["annotations"][ANSWER]), (1, &Value::Null));
}

#[tokio::test]
async fn a_refusal_is_kept_until_the_input_changes() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Remote::Neither));
    let operator = rig.run(controller(&cloud)).await;
    let mut set = pod_set("web", 0);
    set["metadata"]["labels"] = json!({"region": "atlantis"});
    rig.create(set).await;
    assert!(rig.until_event("EffectRefused").await.contains("no such region"));
    operator.poke(&rig, "PodSet", "web").await;
    assert_eq!(cloud.makes(), 1);

    let move_to = async |region| {
        rig.patch("PodSet", "web", json!({"metadata": {"labels": {"region": region}}})).await
    };
    move_to("north").await;
    rig.until("PodSet", "web", has_bucket).await;
    move_to("south").await;
    operator.poke(&rig, "PodSet", "web").await;
    assert_eq!((cloud.makes(), cloud.buckets()), (2, vec![1]));
}

#[tokio::test]
async fn a_wiped_record_gives_the_same_token_and_a_restored_root_keeps_its_effect_but_a_copy_does_not()
 {
    for remote in [Remote::HonoursToken, SEARCHABLE] {
        let (rig, cloud) = (Rig::new().await, Cloud::new(remote));
        let operator = rig.run(controller(&cloud)).await;
        rig.create(pod_set("web", 0)).await;
        rig.until("PodSet", "web", has_bucket).await;
        operator.stop().await;
        annotate(&rig, RECORD, Value::Null).await;
        let operator = rig.run(controller(&cloud)).await;
        let is_recorded =
            |set: &Value| set["metadata"]["annotations"][RECORD].to_string().contains("made");
        let saved = rig.until("PodSet", "web", is_recorded).await["metadata"]["annotations"].take();
        operator.stop().await;

        rig.patch("PodSet", "web", json!({"metadata": {"finalizers": null}})).await;
        rig.delete("PodSet", "web").await;
        let _operator = rig.run(controller(&cloud)).await;
        for (name, bucket) in [("web", 1), ("copy", 2)] {
            let mut set = pod_set(name, 0);
            set["metadata"]["annotations"] = saved.clone();
            rig.create(set).await;
            rig.until_status("PodSet", name, json!({"replicas": bucket})).await;
        }
        rig.delete("PodSet", "web").await;
        rig.until("PodSet", "web", Value::is_null).await;
        assert_eq!(cloud.buckets(), [2]);
    }
}
