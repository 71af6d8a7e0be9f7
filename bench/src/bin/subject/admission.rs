//! A webhook that gives each pod a sidecar.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, EnvVar, Pod};
use kube::{Config, ResourceExt};
use trueup::Manager;
use trueup_webhook::{Certificates, Serving, Webhooks};

pub async fn run(home: Config, port: u16, certificates: PathBuf) -> Result<()> {
    let mut serving = Serving::new("injector");
    (serving.address, serving.certificates) =
        (Some((Ipv4Addr::LOCALHOST, port).into()), Certificates::Files(certificates));
    Ok(Webhooks::new().mutate(inject).serve(Manager::new(home)?, serving)?.run().await?)
}

fn inject(pod: &mut Pod) {
    pod.labels_mut().insert("injected".into(), "true".into());
    let containers = &mut pod.spec.get_or_insert_default().containers;
    for container in &mut *containers {
        let agent =
            EnvVar { name: "AGENT".into(), value: Some("localhost:4317".into()), value_from: None };
        container.env.get_or_insert_default().push(agent);
    }
    containers.push(Container {
        name: "agent".into(),
        image: Some("agent:1".into()),
        ..Container::default()
    });
}
