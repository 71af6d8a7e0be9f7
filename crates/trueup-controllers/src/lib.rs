//! Five controllers and their CRDs, built on trueup's public API alone.

pub mod app;
pub mod catalog_source;
pub mod machine;
pub mod machine_set;
pub mod pod_healthy_set;
pub mod pod_set;
mod restarts;
mod schema;
mod views;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use trueup::Controller;

/// Makes a controller.
pub type Constructor = fn() -> Controller;

/// Every controller, by name.
pub const CONTROLLERS: &[(&str, Constructor)] = &[
    ("podset", pod_set::controller),
    ("machineset", machine_set::controller),
    ("catalogsource", catalog_source::controller),
    ("podhealthyset", pod_healthy_set::controller),
    ("app", app::controller),
];

/// The CRDs of every controller, and Machine's.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        pod_set::PodSet::crd(),
        machine_set::MachineSet::crd(),
        machine::Machine::crd(),
        catalog_source::CatalogSource::crd(),
        pod_healthy_set::PodHealthySet::crd(),
        app::App::crd(),
    ]
}
