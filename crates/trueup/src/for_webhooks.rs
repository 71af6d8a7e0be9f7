//! What `trueup-webhook` shares with the runtime. It is not part of the stable API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use kube::Client;

use crate::{Manager, Selector};
pub use crate::{
    object::{bloat::tamed, marks::UNCONVERTED},
    observe::bind,
    types::error::describe,
};

/// A client that writes whether or not this replica leads, and past the stores.
pub fn unfenced_client(manager: &Manager) -> Client {
    manager.controllers.registry.home.transport.client.clone()
}

/// A selector as `matchExpressions`.
pub fn expressions(selector: &Selector) -> Vec<LabelSelectorRequirement> {
    let expressions = selector.requirements().iter().map(|requirement| {
        let values = Vec::from_iter(requirement.values.iter().map(ToString::to_string));
        let operator = match (values.is_empty(), requirement.negated) {
            (false, false) => "In",
            (false, true) => "NotIn",
            (true, false) => "Exists",
            (true, true) => "DoesNotExist",
        };
        LabelSelectorRequirement {
            key: requirement.key.to_string(),
            operator: operator.into(),
            values: Some(values).filter(|values| !values.is_empty()),
        }
    });
    expressions.collect()
}
