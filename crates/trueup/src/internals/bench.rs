//! The engine alone, for measuring what one delta costs.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Action, Object, Source, View,
    engine::{Criterion, Engine, Input, Pacing, Question},
    object::{Raw, Record, Version},
    pass::filter::function,
};

#[derive(Deserialize, Serialize, PartialEq)]
struct Readiness {
    ready: bool,
}

impl View for Readiness {
    type Of = Pod;
}

/// The mean time to apply one pod's change of readiness, after decoding: merging it, keeping the
/// tallies and queueing the key. Each selector has its own root, with two tallies, and its own pods.
pub fn time_per_flip(pods: usize, selectors: usize, flips: usize) -> Duration {
    let (mut engine, now, first) =
        (Engine::new(fastrand::Rng::with_seed(0)), tokio::time::Instant::now(), Version::from(1));
    let sources =
        [Source::<Readiness>::all().any, Source::<Readiness>::all().namespaces(["shop"]).any];
    let pacing = Pacing { concurrency: 1, ..Pacing::default() };
    engine.add_controller(sources.into(), pacing, now);
    let (root_store, pod_store) = (0, 1);
    let collection = engine.caches[pod_store].store.collection.clone();
    let object = |number: usize, version: u128, ready: bool| {
        let labels = json!({"part-of": "shop", "tier": format!("tier-{}", number % selectors % 7), "app": format!("app-{}", number % selectors)});
        let metadata = json!({"namespace": "shop", "name": format!("pod-{number}"), "uid": format!("{number:08}-0000-4000-8000-000000000000"), "resourceVersion": version.to_string(), "labels": labels});
        collection
            .decode(&Raw::json(json!({"metadata": metadata, "ready": ready}).to_string().into()))
            .expect("it is well formed")
    };
    for (cache, count) in [(pod_store, pods), (root_store, selectors)] {
        (0..count).for_each(|number| {
            engine.feed(cache, None, now, |store| store.listed(first, object(number, 1, false).1))
        });
        engine.end_list(cache, first, now);
    }

    let tallies = [weight(|pod| !pod.is_terminating()), weight(|pod| pod.ready)];
    let run_passes = |engine: &mut Engine| {
        while let Ok(pass) = engine.start(0, now) {
            let app = pass.root.label("app").unwrap_or_default();
            let criterion =
                Criterion::Labels(format!("part-of=shop,app={app}").parse().expect("it is valid"));
            for tally in tallies.iter().cloned().map(Some) {
                let question = Question {
                    column: 0,
                    namespace: Some("shop".into()),
                    criterion: criterion.clone(),
                    tally,
                };
                engine.read(pass.id, pod_store, question).expect("the store is synced");
            }
            engine.finish(pass.id, Some(Action::await_change()), now);
        }
    };

    let (mut ready, mut random, mut spent) =
        (vec![false; pods], fastrand::Rng::with_seed(0), Duration::ZERO);
    for flip in 0..flips {
        run_passes(&mut engine);
        let number = random.usize(..pods);
        ready[number] ^= true;
        let (version, record): (Version, Record) = object(number, flip as u128 + 2, ready[number]);
        let began = Instant::now();
        engine
            .feed(pod_store, None, now, |store| store.event(version, Some(Input::Present(record))));
        spent += began.elapsed();
        assert_eq!(
            engine.queue(0).map(|queue| queue.depths()),
            Some([1, 0]),
            "each flip wakes one key"
        );
    }
    spent / flips as u32
}

fn weight<F: Fn(&Object<Readiness>) -> bool + Send + Sync + 'static>(
    predicate: F,
) -> crate::engine::Function<i64> {
    function::<F, _, _>(move |pod| predicate(pod).into())
}
