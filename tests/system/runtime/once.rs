//! Effects outside the cluster.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trueup::{Action, Context, Controller, Effect, Remote};
use trueup_controllers::pod_set::PodSet;
use trueup_testkit::{Backup, Fault, Match, Upheaval, eventually};
use trueup_tests::{Rig, condition};

use super::{
    Cx,
    cloud::{Cloud, Trouble},
    root, roots,
};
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

/// A root's life takes the first sight, the intent and the result in its status, the last two in its
/// annotation, its conclusion, and the removal of its finalizer. One more is refused, since this type
/// of status shows defaults that the server doesn't have.
const ROOT_WRITES: usize = 8;

fn root_writes() -> Match {
    Match::writes().resource("podsets/*").when(|write| write.query("dryRun").is_none())
}

fn needs_a_person(set: &Value) -> bool {
    condition(set, "Reconciled")["reason"] == "EffectUnsettled"
}

async fn annotate(rig: &Rig, key: &str, value: impl Into<Value>) {
    rig.patch("PodSet", "web", json!({"metadata": {"annotations": {key: value.into()}}})).await;
}

/// Does what `trueup settle` and `trueup claim` do.
pub async fn attest(rig: &Rig, type_: &str, text: &str) {
    let metadata = rig.get("PodSet", "web").await["metadata"].take();
    let message = format!("{} {text}", metadata["uid"].as_str().unwrap());
    let since = &metadata["creationTimestamp"];
    let said = json!({"type": type_, "status": "True", "reason": "ByPerson", "message": message, "lastTransitionTime": since});
    let patch = serde_json::from_value(
        json!([{"op": "add", "path": "/status/conditions/-", "value": said}]),
    );
    rig.api("PodSet")
        .patch_status("web", &Default::default(), &Patch::Json::<()>(patch.unwrap()))
        .await
        .unwrap();
}

async fn label(rig: &Rig, key: &str, value: &str) {
    rig.patch("PodSet", "web", json!({"metadata": {"labels": {key: value}}})).await;
}

async fn until_saying(rig: &Rig, part: &str) -> Value {
    rig.until("PodSet", "web", |set| {
        condition(set, "Reconciled")["message"].to_string().contains(part)
    })
    .await
}

async fn end(rig: &Rig, kind: &str, name: &str) {
    rig.delete(kind, name).await;
    rig.until(kind, name, Value::is_null).await;
}

/// Waits for `done`, and is the person who looks if one is asked for. Returns whether one was.
async fn attend(rig: &Rig, cloud: &Cloud, done: impl Fn(&Value) -> bool) -> bool {
    let set = rig.until("PodSet", "web", |set| done(set) || needs_a_person(set)).await;
    if !done(&set) {
        attest(rig, ANSWER, &cloud.buckets().first().map_or("none".into(), u32::to_string)).await;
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
        assert_eq!((cloud.makes(), rig.proxy.count(root_writes())), (1, ROOT_WRITES), "{case}");
    }
    cloud
}

async fn every_mishap(remote: Remote) {
    let points = life(remote, Mishap::None, false).await.points();
    let mut cases = Vec::new();
    for write in 1..=ROOT_WRITES {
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
    let command =
        format!("`trueup settle podsets.trueup.dev/web -n {} bucket OUTPUT`", rig.namespace);
    assert!(rig.until_event("EffectUnsettled").await.contains(&command));
    // Whoever may edit the root may write this.
    annotate(&rig, ANSWER, "none").await;
    operator.poke(&rig, "PodSet", "web").await;

    attest(&rig, ANSWER, "the first one").await;
    let mut set = until_saying(&rig, "not its output").await;
    set["status"]["conditions"].as_array_mut().unwrap().retain(|found| found["type"] != ANSWER);
    rig.set_status("PodSet", "web", set["status"].take()).await;
    attest(&rig, ANSWER, " 1\n").await;
    let set = rig.until("PodSet", "web", has_bucket).await;
    assert_eq!((cloud.makes(), condition(&set, ANSWER)), (1, &Value::Null));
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

    label(&rig, "region", "north").await;
    rig.until("PodSet", "web", has_bucket).await;
    assert_eq!((cloud.makes(), cloud.buckets()), (2, vec![1]));
}

#[tokio::test]
async fn an_input_that_keeps_failing_can_be_corrected_and_its_root_says_how_to_let_it_go() {
    for (remote, is_corrected) in
        [(Remote::HonoursToken, true), (SEARCHABLE, true), (Remote::HonoursToken, false)]
    {
        let (rig, cloud) = (Rig::new().await, Cloud::new(remote));
        let _operator = rig.run(controller(&cloud)).await;
        let mut set = pod_set("web", 0);
        set["metadata"]["labels"] = json!({"region": "limbo"});
        rig.create(set).await;
        rig.until_event("CloudDown").await;
        if is_corrected {
            label(&rig, "region", "north").await;
            rig.until("PodSet", "web", has_bucket).await;
            assert_eq!(cloud.region(1).unwrap(), "north");
        }
        rig.delete("PodSet", "web").await;
        assert_eq!(attend(&rig, &cloud, Value::is_null).await, !is_corrected);
        assert!(cloud.buckets().is_empty());
    }
}

#[tokio::test]
async fn a_changed_input_is_carried_out_or_the_root_says_that_it_was_not() {
    let is_reconciled = |set: &Value| condition(set, "Reconciled")["status"] == "True";
    let (rig, cloud) = (Rig::new().await, Cloud::new(Remote::Neither));
    let operator = rig.run(controller(&cloud)).await;
    rig.create(pod_set("web", 0)).await;
    rig.until("PodSet", "web", has_bucket).await;
    label(&rig, "region", "south").await;
    until_saying(&rig, "has changed, and that wasn't carried out: a bucket can't move").await;
    label(&rig, "region", "").await;
    rig.until("PodSet", "web", is_reconciled).await;
    operator.stop().await;

    // The operator dies with an update made, and the input is set back before the next starts.
    let cloud = cloud.capable();
    let operator = rig.run(controller(&cloud)).await;
    cloud.trouble_at(cloud.points() + 2, Trouble::Hang);
    label(&rig, "region", "south").await;
    cloud.until_struck().await;
    drop(operator);
    assert_eq!(cloud.region(1).unwrap(), "south");
    label(&rig, "region", "").await;
    let _operator = rig.run(controller(&cloud)).await;
    eventually(|| async { cloud.region(1) }, |region| region.as_deref() == Some("")).await.unwrap();

    label(&rig, "keep", "").await;
    end(&rig, "PodSet", "web").await;
    assert_eq!((cloud.makes(), cloud.buckets()), (1, vec![1]));
}

#[tokio::test]
async fn a_restored_root_that_nobody_can_tell_about_waits_for_a_person_and_a_copy_gets_its_own() {
    for (answer, left) in [("1", vec![2]), ("none", vec![1, 2])] {
        let (rig, cloud) = (Rig::new().await, Cloud::new(Remote::HonoursToken));
        let operator = rig.run(controller(&cloud)).await;
        rig.create(pod_set("web", 0)).await;
        let set = rig.until("PodSet", "web", has_bucket).await;
        operator.stop().await;
        Backup::take(&rig.plane, &set)
            .await
            .unwrap()
            .resettle(Upheaval::Restore, &rig.plane, false)
            .await
            .unwrap();
        // Some backups keep the status, which says nothing of the new root.
        rig.set_status("PodSet", "web", set["status"].clone()).await;

        let _operator = rig.run(controller(&cloud)).await;
        let mut copy = pod_set("copy", 0);
        copy["metadata"]["annotations"] = set["metadata"]["annotations"].clone();
        rig.create(copy).await;
        rig.until_status("PodSet", "copy", json!({"replicas": 2})).await;
        until_saying(&rig, "nobody can tell whether it exists. If 1 exists").await;
        attest(&rig, ANSWER, answer).await;
        rig.until("PodSet", "web", |set| condition(set, "Reconciled")["status"] == "True").await;
        end(&rig, "PodSet", "web").await;
        assert_eq!(cloud.buckets(), left);
    }
}

#[tokio::test]
async fn a_root_that_is_replaced_as_it_records_its_intent_is_not_reconciled_without_its_bucket() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Remote::Neither));
    let refusal = rig.proxy.inject(Match::patch("podsets"), Fault::Status(403));
    let (_operator, sets) = (rig.run(controller(&cloud)).await, rig.ledger("PodSet").await);
    rig.create(pod_set("web", 0)).await;
    rig.until("PodSet", "web", |set| condition(set, "Reconciled")["status"] == "False").await;
    let intent = rig.proxy.inject(Match::patch("podsets").first(1), Fault::HoldReply);
    refusal.remove();
    intent.until_hits(1).await.unwrap();
    let replaced = json!({"metadata": {"annotations": null, "finalizers": null}});
    rig.patch("PodSet", "web", replaced).await;
    sets.sync().await.unwrap();
    intent.remove();
    let set = rig.until("PodSet", "web", has_bucket).await;
    assert_eq!((cloud.makes(), &set["metadata"]["finalizers"]), (1, &json!([RECORD])));
    sets.sync().await.unwrap();
    for set in sets.history().into_iter().map(|entry| json!(*entry.object)) {
        assert!(has_bucket(&set) || condition(&set, "Reconciled")["status"] != "True", "{set}");
    }
}

/// A record in the form that `efb17bd` wrote, with the token that the root would have.
fn old_record(root: &Value, output: u32) -> String {
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|field| root["metadata"][field].as_str().unwrap());
    let token = String::from_iter(
        Sha256::digest(format!("{uid}/bucket"))[..16].iter().map(|byte| format!("{byte:02x}")),
    );
    json!({"root": format!("{namespace}/{name}"), "token": token, "attempt": "0", "input": "", "state": {"made": output}}).to_string()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Forgery {
    /// On a root that has its own bucket, with the operator down.
    Edit,
    /// On a new root, before any operator has seen it.
    Early,
    /// On a new root that is paused meanwhile.
    WhilePaused,
    /// On a new root that has only ever failed, as one that doesn't decode does.
    AfterFailure,
    /// With the other root's token, as if it were inherited.
    Copied,
}

#[tokio::test]
async fn no_record_that_a_roots_author_writes_gets_anothers_bucket_used_or_removed() {
    let attempt = async |(remote, forgery): (Remote, Forgery)| {
        let (rig, cloud, case) =
            (Rig::new().await, Cloud::new(remote), format!("{remote:?}, {forgery:?}"));
        let operator = rig.run(controller(&cloud)).await;
        rig.create(pod_set("victim", 0)).await;
        let victim = rig.until("PodSet", "victim", has_bucket).await;
        let mut set = pod_set("web", 0);
        if forgery == Forgery::WhilePaused {
            set["metadata"]["annotations"] = json!({"trueup.dev/paused": ""});
        }
        if let Forgery::Edit | Forgery::WhilePaused = forgery {
            rig.create(set.clone()).await;
            rig.until("PodSet", "web", |set| {
                set["status"]["replicas"] == 2 || condition(set, "Paused").is_object()
            })
            .await;
        }
        operator.stop().await;
        _ = rig.try_create(set, false).await;
        if forgery == Forgery::AfterFailure {
            let failed = json!({"type": "Reconciled", "status": "False", "reason": "Unreadable", "message": "", "lastTransitionTime": victim["metadata"]["creationTimestamp"]});
            let status = json!({"observedGeneration": 1, "conditions": [failed]});
            rig.set_status("PodSet", "web", status).await;
        }
        let record = match forgery {
            Forgery::Copied => old_record(&victim, 1).replace("/victim", "/web"),
            _ => old_record(&rig.get("PodSet", "web").await, 1),
        };
        let annotations = json!({RECORD: record, ANSWER: "1", "trueup.dev/paused": null});
        rig.patch(
            "PodSet",
            "web",
            json!({"metadata": {"annotations": annotations, "finalizers": [RECORD]}}),
        )
        .await;

        let operator = rig.run(controller(&cloud)).await;
        operator.poke(&rig, "PodSet", "web").await;
        let set = rig
            .until("PodSet", "web", |set| set["status"]["replicas"] == 2 || needs_a_person(set))
            .await;
        assert!(!has_bucket(&set), "{case}");
        rig.delete("PodSet", "web").await;
        if remote == Remote::Neither && forgery == Forgery::WhilePaused {
            attest(&rig, ANSWER, "none").await;
        }
        rig.until("PodSet", "web", Value::is_null).await;
        assert_eq!(cloud.buckets(), [1], "{case}");
    };
    let forgeries = [
        Forgery::Edit,
        Forgery::Early,
        Forgery::WhilePaused,
        Forgery::AfterFailure,
        Forgery::Copied,
    ];
    let cases = [Remote::HonoursToken, SEARCHABLE, Remote::Neither]
        .map(|remote| forgeries.map(|it| (remote, it)));
    stream::iter(cases.concat()).for_each_concurrent(4, attempt).await;
}

#[tokio::test]
async fn a_record_of_the_earlier_release_is_cleaned_up_and_a_forged_one_only_as_far_as_its_token_goes()
 {
    for (remote, is_forged) in [
        (Remote::HonoursToken, true),
        (SEARCHABLE, true),
        (Remote::HonoursToken, false),
        (SEARCHABLE, false),
        (Remote::Neither, false),
    ] {
        let (rig, cloud) = (Rig::new().await, Cloud::new(remote));
        let set = rig.create(pod_set("web", 0)).await;
        let record = old_record(&set, if is_forged { 1 } else { 2 });
        for token in [
            "another's",
            serde_json::from_str::<Value>(&record).unwrap()["token"].as_str().unwrap(),
        ] {
            cloud.make(token, String::new()).await.unwrap();
        }
        rig.patch(
            "PodSet",
            "web",
            json!({"metadata": {"annotations": {RECORD: record}, "finalizers": [RECORD]}}),
        )
        .await;
        rig.set_status("PodSet", "web", json!({"observedGeneration": 1})).await;
        let operator = rig.run(controller(&cloud)).await;
        operator.poke(&rig, "PodSet", "web").await;
        assert_eq!(cloud.makes(), 2);
        end(&rig, "PodSet", "web").await;
        assert_eq!((cloud.made(), cloud.buckets()), (2, vec![1]), "{remote:?}, {is_forged}");
    }
}

#[tokio::test]
async fn a_root_with_no_status_cleans_up_only_what_its_token_or_a_check_shows_to_be_its_own() {
    let cases = [
        (Remote::HonoursToken, false),
        (SEARCHABLE, false),
        (Remote::Neither, true),
        (Remote::Neither, false),
    ];
    for ((remote, is_capable), is_forged) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let (rig, cloud) = (Rig::new().await, Cloud::new(remote));
        let cloud = if is_capable { cloud.capable() } else { cloud };
        cloud.make("another's", "theirs".into()).await.unwrap();
        let reconcile =
            async |_, cx: Cx| cx.once::<Cloud>(String::new()).await.map(|_| Action::await_change());
        let start = || rig.run(Controller::with_roots(roots(), reconcile).effect(cloud.clone()));
        let operator = start().await;
        rig.create(root("root")).await;
        let made = rig
            .until("ServiceAccount", "root", |root| {
                root["metadata"]["annotations"][RECORD].to_string().contains("made")
            })
            .await;
        operator.stop().await;
        let record = old_record(&made, if is_forged { 1 } else { 2 });
        rig.patch("ServiceAccount", "root", json!({"metadata": {"annotations": {RECORD: record}}}))
            .await;
        let operator = start().await;
        operator.poke(&rig, "ServiceAccount", "root").await;
        end(&rig, "ServiceAccount", "root").await;
        let is_shown = remote != Remote::Neither || (is_capable && !is_forged);
        assert_eq!(
            cloud.buckets(),
            if is_shown { vec![1] } else { vec![1, 2] },
            "{remote:?}, {is_capable}, {is_forged}"
        );
    }
}
