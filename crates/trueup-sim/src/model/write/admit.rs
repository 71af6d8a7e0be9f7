//! What admission does to a write, or would do if the model had it.

use serde_json::{Value, json};

use crate::{
    json::{at, fill, is_terminating, items, name, namespace, text},
    model::{
        call::Call,
        kinds::Kind,
        refusal::{Refusal, Result},
        state::Server,
    },
};

/// The resources that configure admission.
const HOOKS: [(&str, &str); 3] = [
    ("mutatingwebhookconfigurations.admissionregistration.k8s.io", "an admission webhook"),
    ("validatingwebhookconfigurations.admissionregistration.k8s.io", "an admission webhook"),
    ("validatingadmissionpolicies.admissionregistration.k8s.io", "an admission policy"),
];

impl Server {
    /// Refuses to guess what a webhook or a policy would make of a write.
    pub(in crate::model) fn check_hooks(&self, kind: &Kind, call: &Call) -> Result<()> {
        let covers = |rule: &Value| {
            let lists = |key, name: &str| {
                items(&rule[key]).iter().any(|item| item == name || item == "*" || item == "*/*")
            };
            lists("apiGroups", kind.group()) && lists("resources", &call.full_resource())
        };
        for (resource, what) in
            HOOKS.into_iter().filter(|_| kind.group() != "admissionregistration.k8s.io")
        {
            for hook in self.store.of(resource).map(|event| event.object()) {
                let rules = items(&hook["webhooks"]).iter().flat_map(|hook| items(&hook["rules"]));
                if rules.chain(items(at(hook, "spec.matchConstraints.resourceRules"))).any(covers) {
                    return Err(Refusal::unmodelled(format!("{what}, here {:?}", name(hook))));
                }
            }
        }
        Ok(())
    }

    pub(super) fn admit_new(&self, kind: &Kind, object: &mut Value) -> Result<()> {
        if !kind.namespaced {
            return Ok(());
        }
        self.check_limits(kind, self.open_namespace(namespace(object))?)?;
        if kind.builtin() == "Pod" {
            self.give_priority(&mut object["spec"])?;
        }
        Ok(())
    }

    /// The namespace, if anything can be created in it.
    pub(in crate::model) fn open_namespace(&self, home: &str) -> Result<&Value> {
        let found = self.store.get("namespaces", "", home);
        let found = found.ok_or_else(|| Refusal::not_found("namespaces", home))?.object();
        if is_terminating(found) {
            let message = format!(
                "unable to create new content in namespace {home} because it is being terminated"
            );
            let cause = json!({"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"});
            return Err(
                Refusal::new(403, "Forbidden", message).with_details(json!({"causes": [cause]}))
            );
        }
        Ok(found)
    }

    fn check_limits(&self, kind: &Kind, home: &Value) -> Result<()> {
        let here = |resource| {
            let objects = self.store.of(resource).map(|event| event.object());
            objects.filter(|object| namespace(object) == name(home))
        };
        let uses_resources = ["Pod", "PersistentVolumeClaim"].contains(&kind.builtin());
        let limits = |quota: &Value| {
            let mut limited = crate::json::entries(&quota["spec"]["hard"]);
            uses_resources
                || limited
                    .any(|(key, _)| key.trim_start_matches("count/").starts_with(&*kind.plural))
        };
        let level = text(&home["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]);
        match () {
            () if here("resourcequotas").any(limits) => Err(Refusal::unmodelled("a ResourceQuota")),
            () if uses_resources && here("limitranges").next().is_some() => {
                Err(Refusal::unmodelled("a LimitRange"))
            }
            () if kind.builtin() == "Pod" && !["", "privileged"].contains(&level) => {
                Err(Refusal::unmodelled("Pod Security admission"))
            }
            () => Ok(()),
        }
    }

    fn give_priority(&self, spec: &mut Value) -> Result<()> {
        let class = text(&spec["priorityClassName"]);
        let found = self.store.get("priorityclasses.scheduling.k8s.io", "", class);
        let priority = match (class, found) {
            ("", _) => 0.into(),
            ("system-cluster-critical", _) => 2_000_000_000.into(),
            ("system-node-critical", _) => 2_000_001_000.into(),
            (_, Some(class)) => class.object()["value"].clone(),
            (_, None) => {
                let message = format!("no PriorityClass with name {class} was found");
                return Err(Refusal::new(403, "Forbidden", message));
            }
        };
        spec["priority"] = priority;
        fill(spec, "preemptionPolicy", "PreemptLowerPriority");
        Ok(())
    }
}

/// Admission makes every pod put up with a lost node for five minutes.
pub fn tolerate(spec: &mut Value) {
    let mut tolerations = items(&spec["tolerations"]).to_vec();
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |own: &Value| {
            ["", key].contains(&text(&own["key"]))
                && ["", "NoExecute"].contains(&text(&own["effect"]))
        };
        if !tolerations.iter().any(covers) {
            tolerations.push(json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}));
        }
    }
    spec["tolerations"] = tolerations.into();
}
