//! Which of Kubernetes' own controllers an operator needs.

use std::collections::BTreeSet;

use crate::{
    Change,
    race::{recording::Recording, scenario::Scenario},
};

/// Each controller, and the group and resource that it looks after.
pub(in crate::race) const CONTROLLERS: [(&str, &str, &str); 5] = [
    ("daemonset", "apps", "daemonsets"),
    ("deployment", "apps", "deployments"),
    ("job", "batch", "jobs"),
    ("replicaset", "apps", "replicasets"),
    ("statefulset", "apps", "statefulsets"),
];

/// Those of the workloads that the operator or a step has made, unless the operator writes their
/// status: then it is that controller. Those that the scenario asks for are running already.
pub(super) fn needed(recording: &Recording, scenario: &Scenario) -> BTreeSet<&'static str> {
    let by_operator = recording.authored(&(0..u64::MAX)).into_iter().map(|(.., stored)| stored);
    let in_steps = recording.changes_in(recording.phases[0].versions.end..u64::MAX);
    let made = Vec::from_iter(
        by_operator.chain(in_steps).filter(|stored| stored.change == Change::Created),
    );
    let is_made = |group: &str, plural: &str| {
        made.iter().any(|stored| stored.resource.group == group && stored.resource.plural == plural)
    };
    let is_needed = |&(name, group, plural): &(&str, &str, &str)| {
        let is_running = scenario
            .controllers
            .iter()
            .any(|asked| asked.trim().to_lowercase().trim_end_matches("-controller") == name)
            || scenario.workload_controllers && matches!(name, "deployment" | "replicaset");
        (is_made(group, plural) || name == "replicaset" && is_made("apps", "deployments"))
            && !is_running
            && !recording
                .writes()
                .any(|write| write.resource == plural && write.subresource == "status")
    };
    CONTROLLERS.into_iter().filter(is_needed).map(|(name, ..)| name).collect()
}
