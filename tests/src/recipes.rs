//! What the manual's recipes take for granted.

pub use std::{sync::Arc, time::Duration};

pub use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
pub use kube::ResourceExt;
pub use serde_json::{Value, json};
pub use trueup::*;
pub use trueup_controllers::pod_set::PodSet as Shop;
