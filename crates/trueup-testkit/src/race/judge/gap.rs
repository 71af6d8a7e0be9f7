//! What may rightly differ once the operator has missed a step, and what may not.

use std::collections::{BTreeMap, HashMap, HashSet};

use trueup_judge::{Difference, Group, Measure, is_built_in, subject_of};

use crate::{
    Change,
    race::{recording::Recording, stored::StoredChange},
};

const CLAIMS: &str = "persistentvolumeclaims";
/// What Kubernetes' own workloads keep of an earlier spec, too.
const KEPT: [&str; 3] = [CLAIMS, "controllerrevisions", "replicasets"];

/// Drops the differences that only show that there was less history: what Kubernetes' own controllers
/// wrote, the template from which a replica was made, and leftovers of a spec that was never seen.
pub(super) fn excuse(differences: &mut Vec<Difference>, runs: [&Recording; 2], phase: usize) {
    let (mut objects, mut written) = (HashMap::new(), HashSet::new());
    for run in runs {
        objects.extend(
            run.changes_through(phase)
                .map(|stored| (subject_of(stored.judged(), &run.applied), stored)),
        );
        let authored = run.authored(&(0..run.phases[phase].versions.end));
        written.extend(
            authored.into_iter().map(|(.., stored)| subject_of(stored.judged(), &run.applied)),
        );
    }
    let [found, _] = runs;
    let made = HashSet::<_>::from_iter(
        found.changes_through(phase).map(|stored| subject_of(stored.judged(), &found.applied)),
    );
    let has_deleted = |run: &Recording| {
        run.changes_through(phase).any(|stored| {
            stored.change == Change::Deleted && run.applied.contains(stored.judged().uid())
        })
    };
    differences.retain(|difference| {
        let subject = difference.subject();
        let Some(stored) = objects.get(&subject) else { return true };
        let is_history = difference.field().is_some_and(|field| {
            is_replica(stored)
                || field.starts_with("spec.volumeClaimTemplates")
                || is_built_in(&stored.resource.group)
                    && field.starts_with("status.")
                    && !found.applied.contains(stored.judged().uid())
        });
        let is_kept_from_before = KEPT.contains(&&*stored.resource.plural)
            && matches!(difference, Difference::EndState { found, expected, .. }
                if difference.field().is_none() && found.parse::<usize>().ok() < expected.parse().ok());
        // The operator never got to add its finalizer.
        let is_gone_sooner = matches!(difference, Difference::EndState { found, .. } if difference.field().is_none() && found == "0")
            && stored.judged().is_leaving();
        written.contains(&subject)
            && !is_gone_sooner
            && !is_kept_from_before
            && !is_history
            && (made.contains(&subject) || !has_deleted(found))
    });
}

/// The volume claims that the reference deleted in the `missed` step, and that live on with their data.
pub(super) fn kept_claims(
    found: &Recording,
    reference: &Recording,
    missed: usize,
    phase: usize,
) -> Vec<Difference> {
    let claims = |run: &Recording, phase, is_wanted: fn(&StoredChange) -> bool| {
        let claims = run
            .changes_through(phase)
            .filter(|stored| stored.resource.plural == CLAIMS && is_wanted(stored));
        HashSet::<_>::from_iter(claims.map(|stored| stored.judged().label()))
    };
    let (older, deleted) = (
        claims(found, missed - 1, |_| true),
        claims(found, phase, |stored| stored.judged().is_leaving()),
    );
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for (_, before, stored) in reference.authored(&reference.phases[missed].versions) {
        let (claim, label) = (stored.judged(), stored.judged().label());
        if claim.is_leaving()
            && before.is_some_and(|before| !before.judged().is_leaving())
            && older.contains(&label)
        {
            let (found, expected) = counts.entry(Group::of(claim, &reference.applied)).or_default();
            *found += usize::from(deleted.contains(&label));
            *expected += 1;
        }
    }
    let short = counts.into_iter().filter(|(_, (found, expected))| found < expected);
    short
        .map(|(group, (found, expected))| Difference::Undone {
            group,
            measure: Measure::Deleted,
            found,
            expected,
        })
        .collect()
}

fn is_replica(stored: &StoredChange) -> bool {
    stored.resource.plural == "pods" || stored.object.metadata.generate_name.is_some()
}
