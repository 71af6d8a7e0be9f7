//! A view of a pod's conditions.

use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use trueup::View;

#[derive(Deserialize, PartialEq, Serialize)]
pub struct Readiness {
    status: Status,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl View for Readiness {
    type Of = Pod;
}

impl Readiness {
    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}
