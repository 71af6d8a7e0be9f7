//! Bugs that trueup's guarantees can't prevent. Each is found, and its mended twin passes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    CustomResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{from_value, json};
use trueup::{Controller, Error, Lifecycle, Source};
use trueup_sim::{Check, Failure, Fault, Outside, Sim, apply, delete};

use crate::database::{
    Cloud, Cx, Database, Status, config_map, done, fails, orders, sim, unanswered,
};

const FINALIZER: &str = "example.com/instance";

/// `test` makes the test, with the bug or without. Returns the bug's failure.
#[track_caller]
fn is_found(check: Check, says: &str, test: impl Fn(bool) -> Sim) -> Failure {
    let failure = fails(test(true).seeds(1_000), check, &[says]);
    assert!(failure.faults().len() <= 3, "{failure}");
    test(false).seeds(60).run();
    failure
}

fn owning(controller: Controller) -> Controller {
    controller.owns(Source::<ConfigMap>::all())
}

fn finalizing(controller: Controller) -> Controller {
    controller.writes::<Database>(&["patch"])
}

async fn ensure(cloud: &Outside<Cloud>) -> Result<(), Error> {
    cloud
        .call("ensure an instance", |cloud| cloud.0 = vec!["orders".into()])
        .await
        .map_err(unanswered)
}

async fn remove(cloud: &Outside<Cloud>) -> Result<(), Error> {
    cloud.call("remove the instance", |cloud| cloud.0.clear()).await.map_err(unanswered)
}

#[test]
fn an_outside_call_repeated_after_a_crash() {
    let failure = is_found(Check::Always, "one instance", |is_planted| {
        let reconcile = move |root: Arc<Database>, cx: Cx, cloud: Outside<Cloud>| async move {
            if root.status.is_none() && is_planted {
                cloud
                    .call("create an instance", |cloud| cloud.0.push("orders".into()))
                    .await
                    .map_err(unanswered)?;
            } else if root.status.is_none() {
                ensure(&cloud).await?;
            }
            cx.set_status(Status::default()).await?;
            done()
        };
        sim(|controller| controller, reconcile)
            .faults([Fault::Restart, Fault::Lag, Fault::Nudge])
            .step(apply(orders(1)))
            .always("one instance", |world| world.outside::<Cloud>().0.len() <= 1)
    });
    // The manual's story is this one, on every machine.
    let story = failure.to_string();
    assert!(
        include_str!("../../docs/simulator.md").contains(story.split(" -- ").next().unwrap()),
        "{story}"
    );
}

#[test]
fn state_kept_in_memory() {
    let failure =
        is_found(Check::Surplus, "configmaps of Database orders: 2 created, not 1", |is_planted| {
            let controller = move || {
                let is_seeded = Arc::new(AtomicBool::new(false));
                let reconcile = move |_, cx: Cx| {
                    let is_seeded = is_seeded.clone();
                    async move {
                        let is_known = if is_planted {
                            is_seeded.load(Ordering::Relaxed)
                        } else {
                            !cx.owned::<ConfigMap>()?.is_empty()
                        };
                        if !is_known {
                            cx.create_owned::<ConfigMap>(from_value(
                                json!({"metadata": {"generateName": "seed-"}}),
                            )?)
                            .await?;
                            is_seeded.store(true, Ordering::Relaxed);
                        }
                        done()
                    }
                };
                Controller::new(reconcile)
                    .reads(Source::<ConfigMap>::all())
                    .writes::<ConfigMap>(&["create"])
            };
            Sim::new(controller).crd(Database::crd()).step(apply(orders(1))).skip(Check::Rewrites)
        });
    assert_eq!(failure.faults(), [Fault::Restart]);
}

#[test]
fn a_finalizer_added_after_the_effect() {
    let failure = is_found(Check::Eventually, "nothing is leaked", |is_planted| {
        let reconcile = move |root: Arc<Database>, cx: Cx, cloud: Outside<Cloud>| async move {
            if is_planted && root.metadata.deletion_timestamp.is_none() {
                ensure(&cloud).await?;
            }
            if cx.finalizer(FINALIZER, remove(&cloud)).await? != Lifecycle::Terminating
                && !is_planted
            {
                ensure(&cloud).await?;
            }
            done()
        };
        // A call that lands after its clean-up leaks in the mended one too.
        sim(finalizing, reconcile)
            .faults(Sim::FAULTS.iter().copied().filter(|fault| *fault != Fault::LateCommit))
            .step(apply(orders(1)))
            .step(delete(orders(1)))
            .eventually("nothing is leaked", |world| world.outside::<Cloud>().0.is_empty())
    });
    assert_eq!(failure.faults(), [Fault::Hurry]);
}

#[test]
fn a_live_get_that_no_change_wakes() {
    is_found(Check::EndState, "data.value ends as 2, not 1", |is_planted| {
        let reconcile = move |_, cx: Cx, _| async move {
            let data = match is_planted {
                true => cx.api::<ConfigMap>().get("settings").await?.data,
                false => {
                    cx.get::<ConfigMap>("settings")?.and_then(|settings| settings.data.clone())
                }
            };
            cx.child::<ConfigMap>(json!({"metadata": {"name": "copy"}, "data": data})).await?;
            done()
        };
        sim(owning, reconcile)
            .given(config_map("settings", 1))
            .step(apply(orders(1)))
            .step(apply(config_map("settings", 2)))
            .skip(Check::Rewrites)
    });
}

#[test]
fn a_timestamp_in_a_child() {
    let failure = is_found(Check::Rewrites, "ConfigMap orders is rewritten", |is_planted| {
        let reconcile = move |root: Arc<Database>, cx: Cx, _| async move {
            let time = if is_planted {
                cx.now()
            } else {
                root.metadata.creation_timestamp.as_ref().unwrap().0
            };
            cx.child::<ConfigMap>(config_map("orders", time.strftime("%FT%TZ"))).await?;
            done()
        };
        sim(owning, reconcile).step(apply(orders(1)))
    });
    assert_eq!(failure.faults().len(), 1);
}

#[test]
fn an_error_that_is_swallowed() {
    is_found(Check::EndState, "ConfigMap directory: data.orders ends as unset", |is_planted| {
        let reconcile = move |_, cx: Cx, _| async move {
            let entry = Patch::Merge(json!({"data": {"orders": "here"}}));
            let outcome =
                cx.api::<ConfigMap>().patch("directory", &PatchParams::default(), &entry).await;
            if !is_planted {
                outcome?;
            }
            done()
        };
        sim(|controller| controller.writes::<ConfigMap>(&["patch"]), reconcile)
            .given(config_map("directory", ""))
            .step(apply(orders(1)))
    });
}

#[test]
fn an_unwrap_of_what_can_fail() {
    is_found(Check::Panics, "a panic at tests/simulator/planted.rs", |is_planted| {
        let reconcile = move |_, _, cloud: Outside<Cloud>| async move {
            let outcome = ensure(&cloud).await;
            if is_planted {
                outcome.unwrap()
            } else {
                outcome?
            }
            done()
        };
        sim(|controller| controller, reconcile).step(apply(orders(1)))
    });
}

#[test]
fn a_right_that_only_an_error_path_needs() {
    is_found(Check::Rights, "needs the right to patch databases", |is_planted| {
        let reconcile = |_, cx: Cx, cloud: Outside<Cloud>| async move {
            let outcome = ensure(&cloud).await;
            if outcome.is_err() {
                let mark = Patch::Merge(json!({"metadata": {"labels": {"has-failed": "true"}}}));
                cx.api::<Database>().patch("orders", &PatchParams::default(), &mark).await?;
            }
            outcome.and(done())
        };
        sim(if is_planted { |controller| controller } else { finalizing }, reconcile)
            .step(apply(orders(1)))
            .ignore("metadata.labels")
    });
}

#[test]
fn a_clean_up_that_cannot_be_repeated() {
    is_found(
        Check::Finalizers,
        "Database orders was deleted, and is held for good by example.com/instance",
        |is_planted| {
            let reconcile = move |_, cx: Cx, cloud: Outside<Cloud>| async move {
                let clean_up = async {
                    match cloud
                        .call("remove the instance", |cloud| cloud.0.pop())
                        .await
                        .map_err(unanswered)?
                    {
                        None if is_planted => {
                            Err(Error::transient("CloudFailed", "no such instance"))
                        }
                        _ => Ok(()),
                    }
                };
                if cx.finalizer(FINALIZER, clean_up).await? != Lifecycle::Terminating {
                    ensure(&cloud).await?;
                }
                done()
            };
            sim(finalizing, reconcile).step(apply(orders(1))).step(delete(orders(1)))
        },
    );
}

#[test]
fn a_status_that_says_done_before_the_work() {
    is_found(Check::EndState, "configmaps of Database orders", |is_planted| {
        let reconcile = move |root: Arc<Database>, cx: Cx, _| async move {
            let status = Status { size: root.spec.size, ..Status::default() };
            if is_planted && root.status.as_ref() == Some(&status) {
                return done();
            } else if is_planted {
                cx.set_status(status.clone()).await?;
            }
            cx.child::<ConfigMap>(config_map("orders", root.spec.size)).await?;
            cx.set_status(status).await?;
            done()
        };
        // Its early return makes a leftover too.
        sim(owning, reconcile).step(apply(orders(1))).step(apply(orders(2))).skip(Check::Leftovers)
    });
}

#[test]
fn a_count_of_passes_taken_for_a_count_of_changes() {
    is_found(Check::EndState, "status.resizes ends as", |is_planted| {
        let reconcile = move |root: Arc<Database>, cx: Cx, _| async move {
            let resizes = match is_planted {
                true => root.status.as_ref().map_or(0, |status| status.resizes + 1),
                false => root.metadata.generation.unwrap() as u8 - 1,
            };
            cx.set_status(Status { size: root.spec.size, resizes }).await?;
            done()
        };
        sim(|controller| controller, reconcile).step(apply(orders(1))).step(apply(orders(2)))
    });
}

#[test]
fn a_child_that_is_made_from_itself() {
    let failure = is_found(Check::Quiet, "the check Quiet", |is_planted| {
        let reconcile = move |_, cx: Cx, _| async move {
            let last = cx.get::<ConfigMap>("orders")?.filter(|_| is_planted);
            let serial = last
                .map_or(0, |last| last.data.as_ref().unwrap()["value"].parse::<u32>().unwrap() + 1);
            cx.child::<ConfigMap>(config_map("orders", serial)).await?;
            done().map(|action| if is_planted { trueup::Action::again() } else { action })
        };
        sim(owning, reconcile).step(apply(orders(1)))
    });
    assert_eq!(failure.faults(), []);
}
