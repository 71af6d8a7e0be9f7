//! The quickstart on watches that open and close, with each pod read through several of them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use trueup::{Controller, Object, Selector, Source};

use crate::{checks::Stamp, scenario::quickstart, world::Handle};

type Fetched = Stamp<PartialObjectMeta<Pod>>;

pub fn controller(world: &Handle) -> Controller {
    let (world, shown) = (world.clone(), Arc::new(Mutex::new(HashMap::new())));
    let check = move |pod: &Object<Fetched>| {
        let (name, version) = (pod.name(), pod.version());
        let before = shown.lock().unwrap().insert(name.to_owned(), version);
        if before > Some(version) {
            world
                .lock()
                .log
                .violate(format!("no going back: {name} is read at {version} after {before:?}"));
        }
    };
    let controller = quickstart::followed(move |cx| {
        let check = check.clone();
        async move {
            let selector: Selector = format!("!unused-{}", fastrand::u8(..3)).parse()?;
            let pods = cx.read::<Fetched>().fetch_all(selector).await?;
            pods.iter().for_each(&check);
            for pod in pods.iter().filter(|_| fastrand::bool()) {
                cx.fetch::<Fetched>(pod.name()).await?.iter().for_each(&check);
            }
            Ok(())
        }
    });
    controller.reads(Source::<Pod>::on_demand()).reads(Source::<Fetched>::on_demand())
}
