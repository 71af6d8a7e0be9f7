//! The Job controller, and the one that collects finished Jobs.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::hands::{Hands, has_condition, is_active, is_ready, pod_of};
use crate::json::{is_terminating, number, text};

pub fn turn(hands: &mut Hands<'_>) {
    for job in hands.all("jobs.batch").iter().filter(|job| !is_terminating(job)) {
        match has_condition(job, "Complete") || has_condition(job, "Failed") {
            true => _ = collect(hands, job),
            false => advance(hands, job),
        }
    }
}

fn advance(hands: &mut Hands<'_>, job: &Value) {
    let (spec, pods, now) = (&job["spec"], hands.claim(job, "pods"), hands.server.clock.stamp(0));
    // A pod that has been counted stays counted after it is deleted.
    let [succeeded, failed] =
        [("succeeded", "Succeeded"), ("failed", "Failed")].map(|(count, phase)| {
            number(&job["status"][count])
                .max(pods.iter().filter(|pod| pod["status"]["phase"] == phase).count() as i64)
        });
    let active = Vec::from_iter(pods.iter().filter(|pod| is_active(pod)));
    let parallelism = number(&spec["parallelism"]);
    let left = spec["completions"]
        .as_i64()
        .map_or(if succeeded > 0 { 0 } else { parallelism }, |all| all - succeeded);
    let ending = match () {
        () if failed > number(&spec["backoffLimit"]) => Some(("Failed", "BackoffLimitExceeded")),
        () if left <= 0 && active.is_empty() => Some(("Complete", "CompletionsReached")),
        () => None,
    };
    if ending.is_some() || spec["suspend"] == true {
        active.iter().for_each(|pod| hands.delete(pod, "Background"));
    } else {
        (active.len() as i64..left.min(parallelism)).for_each(|_| hands.create(pod_of(job)));
    }

    let running = if ending.is_some() { &[] } else { &active[..] };
    let mut status = json!({
        "active": running.len(), "ready": running.iter().filter(|pod| is_ready(pod)).count(),
        "succeeded": succeeded, "failed": failed, "startTime": job["status"].get("startTime").unwrap_or(&now),
    });
    if let Some((type_, reason)) = ending {
        status["conditions"] = json!([hands.condition(job, type_, true, reason)]);
        status["completionTime"] = (type_ == "Complete").then_some(now).into();
    }
    hands.set_status(job, status);
}

fn collect(hands: &mut Hands<'_>, job: &Value) -> Option<()> {
    let life = SignedDuration::from_secs(job["spec"]["ttlSecondsAfterFinished"].as_i64()?);
    let ended: Timestamp =
        text(&job["status"]["conditions"][0]["lastTransitionTime"]).parse().ok()?;
    match life.checked_sub(hands.server.clock.now().duration_since(ended))? {
        left if left.is_positive() => hands.wake_after(left.unsigned_abs()),
        _ => hands.delete(job, "Foreground"),
    }
    Some(())
}
