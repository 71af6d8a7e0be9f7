//! A test's webhooks, as the model calls them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::{call::Call, refusal::Result};

/// It keeps `trueup-webhook` out of the builds of those who have none.
pub trait Handlers: Send + Sync {
    /// Puts every converted version among `crds`.
    fn install(&self, crds: &mut Vec<CustomResourceDefinition>) -> std::result::Result<(), String>;
    fn converts(&self, group: &str, kind: &str) -> bool;
    fn convert(&self, object: Value, api_version: &str) -> std::result::Result<Value, String>;
    /// Returns whether a handler changed the object.
    fn admit(&self, write: Admission<'_>) -> Result<bool>;
}

pub struct Admission<'a> {
    pub is_mutating: bool,
    pub call: &'a Call,
    pub old: Option<&'a Value>,
    pub new: Option<&'a mut Value>,
    pub namespace: Option<&'a Value>,
}

#[cfg(feature = "webhooks")]
mod declared {
    use trueup_webhook::{
        Webhooks,
        direct::{self, Phase, Stopped, Write},
    };

    use super::{super::refusal::Refusal, *};

    impl Handlers for Webhooks {
        fn install(
            &self,
            crds: &mut Vec<CustomResourceDefinition>,
        ) -> std::result::Result<(), String> {
            direct::install(self, crds).map_err(|error| error.to_string())
        }

        fn converts(&self, group: &str, kind: &str) -> bool {
            direct::converts(self, group, kind)
        }

        fn convert(&self, object: Value, api_version: &str) -> std::result::Result<Value, String> {
            direct::convert(self, object, api_version)
        }

        fn admit(
            &self,
            Admission { is_mutating, call, old, new, namespace }: Admission<'_>,
        ) -> Result<bool> {
            let phase = if is_mutating { Phase::Mutating } else { Phase::Validating };
            let write =
                Write { new, old, namespace, user: &call.agent, dry_run: call.is_dry_run() };
            direct::admit(self, phase, write).map_err(|stopped| match stopped {
                Stopped::Denied(status) => Refusal::Status(status),
                Stopped::NeedsStore(name) => {
                    Refusal::unmodelled(format!("stores, which the webhook {name} reads"))
                }
            })
        }
    }
}
