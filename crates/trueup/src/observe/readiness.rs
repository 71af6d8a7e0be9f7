use std::fmt::Write;

use tokio::time::Instant;

use crate::{engine::Link, sync::Registry};

/// One line for each thing that is wrong. It is an error only if something is wrong at home: taking
/// the process out of service would do a member no good.
pub fn readiness(registry: &Registry, failed_checks: String) -> Result<String, String> {
    let (mut home, mut members) = (failed_checks, String::new());
    // With no election, the only obstacle is a server that has yet to answer.
    if registry.term.fence.is_standby() || registry.hub.settings().leader_election.is_none() {
        home.extend(registry.term.obstacle.lock().iter().flat_map(|obstacle| [obstacle, "\n"]));
    }
    registry.hub.with(|engine| {
        for member in engine.members().filter(|_| !engine.is_standby()) {
            let trouble = match &member.link {
                Link::Up => continue,
                Link::Connecting => "not reached yet",
                Link::Down(reason) => reason,
            };
            _ = writeln!(members, "cluster {}: {trouble}", member.id.name);
        }
        for (collection, obstacle) in engine.obstacles(Instant::now()) {
            let lines =
                if collection.cluster.member().is_some() { &mut members } else { &mut home };
            if engine.link(&collection.cluster) == Some(&Link::Up) {
                _ = writeln!(lines, "{collection}: {obstacle}");
            }
        }
    });
    if home.is_empty() { Ok(format!("ok\n{members}")) } else { Err(home + &members) }
}
