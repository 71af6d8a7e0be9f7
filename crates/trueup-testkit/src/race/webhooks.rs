//! Standing in for cert-manager and the cluster's network, so that the server reaches the operator.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::scenario::Scenario;
use crate::{
    Result,
    error::During,
    manifests::read::{Batch, Manifest},
    plane::{credentials::Serving, free_address},
};

/// controller-runtime's defaults. The folder is within the temporary one.
const PORT: u16 = 9443;
const FOLDER: &str = "k8s-webhook-server/serving-certs";

pub(super) struct Webhooks {
    serving: Serving,
    /// The port that the operator is told to use, if it can be told.
    pub chosen_port: Option<u16>,
    /// The ports on loopback that the server will call.
    pub ports: BTreeSet<u16>,
}

/// The Service that a webhook is behind.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    namespace: String,
    name: String,
    port: u64,
}

impl Webhooks {
    /// Makes a certificate, and changes `scenario` so that its webhooks trust it and lead to loopback.
    pub fn serve(scenario: &mut Scenario, choose_port: bool) -> Result<Self> {
        let routes =
            BTreeSet::from_iter(client_configs(scenario).filter_map(|config| Route::of(config)));
        let hosts =
            routes.iter().map(|Route { namespace, name, .. }| format!("{name}.{namespace}.svc"));
        let serving = Serving::new(hosts)
            .map_err(io::Error::other)
            .during("make the webhooks' certificate")?;
        let bundle = BASE64_STANDARD.encode(serving.authority.pem());
        for config in client_configs(scenario).filter(|config| Route::of(config).is_some()) {
            config["caBundle"] = bundle.as_str().into();
        }
        let chosen = choose_port.then(free_address).transpose().during("find a free port")?;
        let chosen_port = chosen.map(|address| address.port());
        let ports = routes.iter().map(|route| route.lay(scenario, chosen_port)).collect();

        let has_cert_manager =
            scenario.manifests().any(|crd| crd.text("/spec/group") == "cert-manager.io");
        let mut last = Batch::new("webhooks");
        for batch in &mut scenario.setup {
            batch.objects.retain(|object| {
                has_cert_manager || !object.text("/apiVersion").starts_with("cert-manager.io/")
            });
            // Nothing answers them until the set-up is over.
            last.objects.extend(batch.objects.extract_if(.., |object| is_configuration(object)));
        }
        scenario.setup.push(last);
        Ok(Self { serving, chosen_port, ports })
    }

    /// Writes the certificate and its key within `temporary`, and returns their folder.
    pub fn save(&self, temporary: &Path) -> io::Result<PathBuf> {
        let folder = temporary.join(FOLDER);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("ca.crt"), self.serving.authority.pem())?;
        fs::write(folder.join("tls.crt"), self.serving.certificate.pem())?;
        fs::write(folder.join("tls.key"), self.serving.key.serialize_pem())?;
        Ok(folder)
    }
}

impl Route {
    fn of(config: &Value) -> Option<Self> {
        let service = &config["service"];
        let (namespace, name) =
            (service["namespace"].as_str()?.into(), service["name"].as_str()?.into());
        Some(Self { namespace, name, port: service["port"].as_u64().unwrap_or(443) })
    }

    /// Sees to it that the Service exists with a number for its `targetPort`, and returns that.
    fn lay(&self, scenario: &mut Scenario, chosen: Option<u16>) -> u16 {
        let Self { namespace, name, port } = self;
        let written = self
            .service_port(scenario)
            .map(|port| port.get("targetPort").unwrap_or(&port["port"]).clone());
        let target = chosen.or_else(|| container_port(scenario, &written?)).unwrap_or(PORT);
        if let Some(port) = self.service_port(scenario) {
            port["targetPort"] = target.into();
        } else {
            let object = json!({
                "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name},
                "spec": {"ports": [{"name": "trueup-race", "port": port, "targetPort": target}]},
            });
            let objects = vec![Manifest { place: format!("the webhooks' Service {name}"), object }];
            scenario.setup.push(Batch { objects, ..Batch::new("webhooks") });
        }
        target
    }

    fn service_port<'a>(&self, scenario: &'a mut Scenario) -> Option<&'a mut Value> {
        let service = scenario
            .manifests_mut()
            .find(|object| object.key() == ("Service", &self.namespace, &self.name))?;
        let ports = service.object.pointer_mut("/spec/ports")?.as_array_mut()?;
        ports.iter_mut().find(|port| port["port"] == self.port)
    }
}

/// The number of a `targetPort`, which may be the name of a port in one of the manifests' workloads.
fn container_port(scenario: &Scenario, target: &Value) -> Option<u16> {
    let pods = scenario.manifests().map(|workload| &workload.object["spec"]["template"]["spec"]);
    let containers = pods.filter_map(|pod| pod["containers"].as_array()).flatten();
    let mut ports = containers.filter_map(|container| container["ports"].as_array()).flatten();
    let number = target
        .as_u64()
        .or_else(|| ports.find(|port| port["name"] == *target)?["containerPort"].as_u64());
    number?.try_into().ok()
}

fn client_configs(scenario: &mut Scenario) -> impl Iterator<Item = &mut Value> {
    scenario.manifests_mut().flat_map(|manifest| {
        if is_configuration(manifest) {
            let webhooks = manifest.object.get_mut("webhooks").and_then(Value::as_array_mut);
            webhooks
                .into_iter()
                .flatten()
                .filter_map(|webhook| webhook.get_mut("clientConfig"))
                .collect()
        } else {
            Vec::from_iter(manifest.object.pointer_mut("/spec/conversion/webhook/clientConfig"))
        }
    })
}

fn is_configuration(manifest: &Manifest) -> bool {
    matches!(
        manifest.text("/kind"),
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration"
    )
}
