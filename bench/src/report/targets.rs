//! What trueup sets out to reach, judged against the results.

use super::table;
use crate::contender::Contender::{self, *};
use crate::fleet::OWN_LABEL;
use crate::options::Workload::{self, *};
use crate::results::{Figure, Results, Series, number};
use crate::workloads::{
    admission, black_hole, cold_start, counting, cycles, fill, flips, labels, large, late_crds,
    relists, replicas, roots, scaling, shards, standby,
};

/// Our figure is at most `limit`, or with `peers` at most that many times the best of theirs.
struct Target {
    workload: Workload,
    metric: &'static str,
    ours: Contender,
    peers: Option<fn(Contender) -> bool>,
    limit: f64,
}

fn targets() -> Vec<Target> {
    let at_most =
        |workload, metric, limit| Target { workload, metric, ours: Trueup, peers: None, limit };
    let against = |peers: fn(Contender) -> bool, target| Target { peers: Some(peers), ..target };
    let best =
        |workload, metric, limit| against(Contender::is_peer, at_most(workload, metric, limit));
    let memory = |limit| at_most(Counting, counting::PEAK_MEMORY, limit);
    let keeps_whole_pods = |peer| matches!(peer, Go | GoIndexed | GoConsistent);
    let half =
        |ours, metric| against(keeps_whole_pods, Target { ours, ..at_most(Counting, metric, 0.5) });
    let mut targets = vec![
        memory(100.0),
        against(keeps_whole_pods, memory(1.0 / 20.0)),
        against(|peer| peer == GoTrimmed, memory(1.0 / 20.0)),
        against(|peer| peer == KubeRsSlim, memory(1.0 / 3.0)),
        best(Counting, counting::EVENT_CPU, 1.0 / 15.0),
        best(Counting, counting::START_CPU, 1.0 / 22.0),
        against(|peer| peer == Floor, at_most(Counting, counting::START_CPU, 3.0)),
        best(ColdStart, cold_start::WALL, 0.4),
        half(TrueupWhole, counting::POD_MEMORY),
        half(TrueupWhole, counting::PEAK_MEMORY),
        half(TrueupWhole, counting::START_CPU),
        half(TrueupPacked, counting::START_CPU),
        at_most(Fill, fill::GROWTH, 11.0),
        Target { ours: TrueupPacked, ..at_most(Counting, counting::POD_MEMORY, 1500.0) },
        at_most(Replicas, replicas::REQUESTS[0], 1.05),
        at_most(Replicas, replicas::REQUESTS[1], 1.05),
        best(Replicas, replicas::WALL[0], 1.0),
        best(Replicas, replicas::WALL[1], 1.0 / 3.0),
    ];
    targets
        .extend(scaling::GROWTH.as_flattened().iter().map(|metric| at_most(Scaling, metric, 11.0)));
    targets
        .extend(labels::COST.map(|(_, metric)| at_most(Labels, metric, (OWN_LABEL + 24) as f64)));
    targets.extend(roots::GROWTH.map(|metric| at_most(Roots, metric, 11.0)));
    targets.extend([
        at_most(Relists, relists::RECONCILES, 0.0),
        at_most(Relists, relists::GROWTH, 1.25),
        at_most(Flips, flips::MANY_PODS, 2.0),
        at_most(Flips, flips::MANY_SELECTORS, 2.0),
        at_most(Large, large::GROWTH, 11.0),
        at_most(Large, large::MEMORY, 80.0),
    ]);
    targets.extend(late_crds::SLOWEST.map(|metric| at_most(LateCrds, metric, 1000.0)));
    let [tasks, descriptors, kib] = cycles::HOLDINGS.map(|[.., growth]| growth);
    targets.extend([
        at_most(Cycles, tasks, 1.0),
        at_most(Cycles, descriptors, 1.0),
        at_most(Cycles, kib, 1.05),
        at_most(BlackHole, black_hole::RISE, 1.1),
        best(Admission, admission::CPU, 0.5),
        best(Admission, admission::P99, 1.0),
        at_most(Shards, shards::TIME, 1.0 / 4.5),
    ]);
    targets.extend(shards::LARGEST.map(|metric| at_most(Shards, metric, 1.15)));
    targets.extend(standby::WARM.map(|metric| at_most(Standby, metric, 3.0)));
    targets.extend(standby::RATIO.map(|metric| at_most(Standby, metric, 1.0 / 3.0)));
    targets
}

/// A row for each target that the results bear on.
pub fn table(results: &Results) -> String {
    let mut rows = vec![
        ["Work", "Figure", "Against", "At most", "Measured", "Holds"].map(String::from).to_vec(),
    ];
    for target in targets() {
        let all = || results.series(target.workload, target.metric);
        let Some(ours) = all().find(|series| series.contender == target.ours).map(Series::median)
        else {
            continue;
        };
        let (against, theirs) = match target.peers {
            None => ("", Figure { value: 1.0, capped: false }),
            Some(counts) => {
                let peers = all().filter(|series| counts(series.contender));
                let Some(best) = peers.min_by(|a, b| a.median().value.total_cmp(&b.median().value))
                else {
                    continue;
                };
                (best.contender.title(), best.median())
            }
        };
        let ratio = number(ours.value / theirs.value);
        rows.push(vec![
            format!("{:?}", target.workload),
            format!("{}{}", target.metric, target.ours.title().trim_start_matches("trueup")),
            against.into(),
            number(target.limit),
            if theirs.capped { format!("under {ratio}") } else { ratio },
            verdict(ours, theirs, target.limit).into(),
        ]);
    }
    format!("## Targets\n\n{}", table::markdown(&rows))
}

/// A capped figure is a lower bound: a peer's can prove that a target holds, but not that it doesn't.
fn verdict(ours: Figure, theirs: Figure, limit: f64) -> &'static str {
    match (ours.capped, ours.value <= limit * theirs.value, theirs.capped) {
        (false, true, _) => "yes",
        (false, false, true) => "unknown",
        _ => "no",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_bound_never_decides_what_it_cannot() {
        let (exact, capped) =
            (|value| Figure { value, capped: false }, |value| Figure { value, capped: true });
        assert_eq!(verdict(exact(1.0), capped(10.0), 0.2), "yes");
        assert_eq!(verdict(exact(3.0), capped(10.0), 0.2), "unknown");
        assert_eq!(verdict(exact(3.0), exact(10.0), 0.2), "no");
        assert_eq!(verdict(capped(1.0), exact(10.0), 0.2), "no");
    }
}
