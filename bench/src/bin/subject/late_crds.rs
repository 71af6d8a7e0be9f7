//! Controllers that wait for kinds which the server lacks. No two wait for the same one.

use std::future::ready;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::Config;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, discovery::Scope};
use trueup::{Action, Context, Controller, Error, Manager, Source};

use crate::notes::note;

pub async fn run(home: Config, kinds: usize) -> Result<()> {
    let mut manager = Manager::new(home)?;
    for index in 0..kinds {
        manager = manager.controller(asking(index)).controller(rooted(index));
    }
    Ok(manager.run().await?)
}

/// One key, the default namespace's, asks whether an optional kind is served.
fn asking(index: usize) -> Controller {
    let ask = move |root: Arc<Namespace>, cx: Context<Namespace>| {
        if root.metadata.name.as_deref() == Some("default") {
            note(
                if cx.read::<DynamicObject>().is_served()? { "asked" } else { "absent" },
                &[index],
            );
        }
        Ok::<_, Error>(Action::await_change())
    };
    Controller::new(move |root, cx| ready(ask(root, cx)))
        .reads(source("asked", index).optional())
        .name(format!("asked-{index}"))
}

fn rooted(index: usize) -> Controller {
    Controller::with_roots(source("root", index), move |_, _| async move {
        note("root", &[index]);
        Ok::<_, Error>(Action::await_change())
    })
    .name(format!("root-{index}"))
}

fn source(role: &str, index: usize) -> Source<DynamicObject> {
    let kind = GroupVersionKind::gvk(&format!("{role}-{index}.trueup.dev"), "v1", "Widget");
    Source::dynamic(ApiResource::from_gvk(&kind), Scope::Cluster)
}
