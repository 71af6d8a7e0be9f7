//! A Cache's default, its rules and its versions.

use trueup_webhook::{Review, Verdict, Webhooks, allow, deny};

use super::{api::Cache, v1};

pub fn webhooks() -> Webhooks {
    Webhooks::new().mutate(default).validate(validate).convert::<v1::Cache, Cache>()
}

/// Once it is written down, a later change of the memory doesn't replace the StatefulSet.
fn default(cache: &mut Cache) {
    cache.spec.server.storage_gib = Some(cache.spec.server.storage());
}

fn validate(review: Review<Cache>) -> Verdict {
    // One that is older than a rule can still have its finalizers changed.
    if review.old.is_some_and(|old| old.spec == review.new.spec) {
        return allow();
    }
    let (replicas, server) = (review.new.spec.replicas, review.new.spec.server);
    let least = server.memory_mib.div_ceil(1024);
    let verdict = match server.storage() < least {
        true => deny("spec.server.storageGib", format!("a dump needs at least {least}")),
        false => allow(),
    };
    if replicas == 1 {
        verdict.warn("a single server is down while it is updated")
    } else {
        verdict
    }
}
