//! Reading the server's refusals of a child.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Status;
use serde_json::{Value, from_value, json};

use crate::Error;

/// Whether a server-side apply failed on a list with a repeated key, which other writes accept.
pub fn is_for_repeats(error: &Error) -> bool {
    message(error).contains("duplicate entries for key")
}

pub fn is_for_quota(error: &Error) -> bool {
    error.code() == Some(403) && message(error).contains("exceeded quota")
}

/// Whether the server's own validation refused a write. A policy or a webhook may answer 422 too.
pub fn is_invalid(error: &Error) -> bool {
    let denials = ["ValidatingAdmissionPolicy ", "admission webhook \""];
    error.code() == Some(422) && !denials.iter().any(|denial| message(error).contains(denial))
}

/// Whether it says that a field can't change, and not that its new value is wrong.
pub fn is_for_immutable(error: &Error) -> bool {
    const PHRASES: [&str; 14] = [
        "immutable",
        "self == oldself",
        "cannot be changed",
        "cannot change",
        "can not be modified",
        "may not be changed",
        "may not change",
        "are forbidden",
        "pod updates may not",
        "only additions",
        "only deletion",
        "must be less than or equal to previous value",
        "must not update from",
        "as indicated by `ipfamilies",
    ];
    let message = message(error).to_lowercase();
    is_invalid(error) && PHRASES.iter().any(|phrase| message.contains(phrase))
}

/// Whether `error` is for a port or an address, and `live` has the one that it names.
pub fn is_held_by(error: &Error, live: &Value) -> bool {
    let ports =
        live["spec"]["ports"].as_array().into_iter().flatten().map(|port| &port["nodePort"]);
    let addresses = live["spec"]["clusterIPs"].as_array().into_iter().flatten();
    let mut held = ports.chain(live["spec"].get("healthCheckNodePort")).chain(addresses);
    message(error).contains("already allocated")
        && held.any(|held| match held.as_str() {
            Some(address) => message(error).contains(&format!("IP {address}:")),
            None => message(error).contains(&format!("value: {held}:")),
        })
}

pub fn is_for_ending_namespace(error: &Error) -> bool {
    let Error::Refused(status) = error else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// Whether `error` is a quota's, and the quota would have room once those are gone.
pub fn would_fit_without(error: &Error, gone: &[Value]) -> bool {
    // "…, requested: cpu=2,pods=1, used: cpu=1,pods=1, limited: cpu=2,pods=1"
    let amounts = |label: &str| -> Option<BTreeMap<&str, f64>> {
        let list = message(error).split_once(label)?.1.split(", ").next()?;
        let pairs = list.split(',').map(|pair| pair.split_once('='));
        pairs.map(|pair| Some((pair?.0, quantity(pair?.1)?))).collect()
    };
    let [Some(requested), Some(used), Some(limited)] =
        ["requested: ", "used: ", "limited: "].map(amounts)
    else {
        return false;
    };
    is_for_quota(error)
        && requested.iter().all(|(resource, requested)| {
            let [used, limit] =
                [&used, &limited].map(|amounts| amounts.get(resource).copied().unwrap_or(0.0));
            let freed: f64 =
                gone.iter().map(|live| usage(live, resource).unwrap_or(*requested)).sum();
            // The margin is for rounding: quantities are whole thousandths.
            (used - freed).max(0.0) + requested <= limit + 1e-4
        })
}

/// The fields that a refusal names.
pub fn fields(error: &Error) -> String {
    let Error::Refused(status) = error else { return "it".into() };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let fields = BTreeSet::from_iter(
        causes.map(|cause| cause.field.as_str()).filter(|field| !field.is_empty()),
    );
    if fields.is_empty() { "it".into() } else { Vec::from_iter(fields).join(", ") }
}

/// What the server should say of a field that it would silently keep.
pub fn immutable(kind: &str, name: &str, field: &str) -> Error {
    let message = "Forbidden: may not change once set";
    let mut status =
        Status::failure(&format!("{kind} {name:?} is invalid: {field}: {message}"), "Invalid");
    status.details = from_value(json!({"causes": [{"message": message, "field": field}]})).ok();
    Error::Refused(Box::new(status.with_code(422)))
}

/// Takes out the whole structs and the diffs that the server quotes, which hold a pod's environment.
pub fn without_values(error: Error) -> Error {
    let Error::Refused(mut status) = error else { return error };
    let causes = status.details.iter_mut().flat_map(|details| &mut details.causes);
    for cause in causes.filter(|_| status.code == 422) {
        let line = cause.message.lines().next().unwrap_or_default();
        let end = ["}: ", "]: "].into_iter().filter_map(|end| line.rfind(end)).max();
        let plain = match (line.split_once(": "), end) {
            (Some((sort, value)), Some(end))
                if !value.starts_with('"') && sort.ends_with(" value") =>
            {
                format!("{sort}{}", &line[end + 1..])
            }
            _ => line.to_owned(),
        };
        status.message = status.message.replace(&cause.message, &plain);
        cause.message = plain;
    }
    Error::Refused(status)
}

fn message(error: &Error) -> &str {
    match error {
        Error::Refused(status) => &status.message,
        _ => "",
    }
}

/// How much of a quota's resource an object takes. `None` for one that counts objects.
fn usage(object: &Value, resource: &str) -> Option<f64> {
    let resource =
        resource.split_once(".storageclass.storage.k8s.io/").map_or(resource, |(_, rest)| rest);
    let (side, name) = match resource.split_once('.') {
        Some((side @ ("requests" | "limits"), name)) => (side, name),
        _ if ["cpu", "memory", "ephemeral-storage"].contains(&resource) => ("requests", resource),
        _ => return None,
    };
    let amount =
        |holder: &Value| holder["resources"][side][name].as_str().and_then(quantity).unwrap_or(0.0);
    let spec = &object["spec"];
    let list = |name: &str| spec[name].as_array().into_iter().flatten();
    let sidecars =
        list("initContainers").filter(|container| container["restartPolicy"] == "Always");
    let running: f64 = list("containers").chain(sidecars).map(amount).sum();
    Some(list("initContainers").map(amount).fold(running.max(amount(spec)), f64::max))
}

/// A quantity in the canonical form in which the server writes it.
pub fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |suffixes: &str, suffix: &str| {
        suffixes.split(' ').position(|known| known == suffix).map(|at| at as i32)
    };
    let scale = match &text[number.len()..] {
        "" => 1.0,
        binary if binary.ends_with('i') => 1024_f64.powi(power("Ki Mi Gi Ti Pi Ei", binary)? + 1),
        decimal => 1000_f64.powi(power("n u m _ k M G T P E", decimal)? - 3),
    };
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_successor_may_take_what_its_predecessor_frees_and_no_more() {
        let live = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "700m", "memory": "1Gi"}}}]}});
        for (amounts, fits) in [
            ("requested: pods=1, used: pods=1, limited: pods=1", true),
            ("requested: pods=1, used: pods=3, limited: pods=1", false),
            ("requested: cpu=800m, used: cpu=900m, limited: cpu=1", true),
            ("requested: cpu=801m, used: cpu=900m, limited: cpu=1", false),
            ("requested: cpu=64,pods=1, used: cpu=700m,pods=1, limited: cpu=1,pods=1", false),
            (
                "requested: requests.memory=2Gi, used: requests.memory=1Gi, limited: requests.memory=2Gi",
                true,
            ),
            (
                "requested: limits.memory=2Gi, used: limits.memory=1Gi, limited: limits.memory=2Gi",
                false,
            ),
        ] {
            let status = Status::failure(&format!("exceeded quota: q, {amounts}"), "Forbidden");
            let error = Error::Refused(Box::new(status.with_code(403)));
            assert_eq!(would_fit_without(&error, std::slice::from_ref(&live)), fits, "{amounts}");
        }
    }
}
