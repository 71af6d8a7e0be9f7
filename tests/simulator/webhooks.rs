//! The simulator calls a test's webhooks directly.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::{Value, json};
use trueup::Source;
use trueup_controllers::pod_set::{self, PodSet};
use trueup_sim::{Sim, act, apply, delete};
use trueup_webhook::{Deletion, Hook, Review, Webhooks, allow, deny};

fn web(replicas: u8) -> Value {
    json!({"apiVersion": "trueup.dev/v1alpha1", "kind": "PodSet", "metadata": {"name": "web"}, "spec": {"replicas": replicas}})
}

fn sim(webhooks: Webhooks) -> Sim {
    Sim::new(pod_set::controller).crd(PodSet::crd()).webhooks(webhooks).seeds(5).step(apply(web(2)))
}

#[test]
fn the_operators_writes_are_mutated_and_a_denial_is_the_real_servers() {
    let inject = |pod: &mut Pod| _ = pod.annotations_mut().insert("injected".into(), "".into());
    let limit = |review: Review<PodSet>| match review.old.is_some() && review.new.spec.replicas > 3
    {
        true => deny("spec.replicas", "at most 3"),
        false => allow(),
    };
    let elsewhere = Hook::new(|_: Review<Pod>| deny("", "never"))
        .in_namespaces_matching("guarded".parse().unwrap());
    sim(Webhooks::new().mutate(inject).validate(limit).validate(elsewhere))
        .step(act("grow", |client| async {
            let patch = kube::api::Patch::Merge(web(4));
            let refused = Api::<PodSet>::default_namespaced(client).patch("web", &Default::default(), &patch).await;
            let Err(kube::Error::Api(status)) = refused else { panic!("{refused:?}") };
            let message = r#"admission webhook "validate.v1alpha1.podsets.trueup.dev" denied the request: spec.replicas: at most 3"#;
            assert_eq!((status.code, &*status.message), (422, message));
            Ok::<_, kube::Error>(())
        }))
        .always("pods are injected", |world| world.all::<Pod>().iter().all(|pod| pod.annotations().contains_key("injected")))
        .eventually("two pods", |world| world.live::<Pod>().len() == 2)
        .run();
}

#[test]
fn a_refused_step_a_panic_and_a_read_of_a_store_fail_the_test_by_name() {
    let failure = |sim: Sim| sim.try_run().unwrap_err().to_string();
    let kept = Webhooks::new().validate(|_: Deletion<PodSet>| deny("", "it is kept"));
    let reads = Webhooks::new()
        .reads(Source::<ConfigMap>::all())
        .validate(|review: Review<Pod>| review.request.store::<ConfigMap>().map(drop));
    for (sim, part) in [
        (sim(kept).step(delete(web(2))), "it is kept"),
        (sim(reads), "stores, which the webhook validate.v1.pods reads"),
        (
            sim(Webhooks::new()
                .validate(|review: Review<Pod>| assert!(review.old.is_some(), "on purpose"))),
            "on purpose",
        ),
        (
            sim(Webhooks::new()
                .validate(|review: Review<PodSet>| assert!(review.old.is_some(), "on purpose"))),
            "on purpose",
        ),
    ] {
        let story = failure(sim);
        assert!(story.contains(part), "{part}: {story}");
    }
}
