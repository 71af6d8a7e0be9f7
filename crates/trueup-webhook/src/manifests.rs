//! What webhooks add to an installation, worked out from their declarations.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceDefinition, CustomResourceDefinitionVersion,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement,
};
use kube::core::ApiResource;
use serde_json::{Value, json};
use trueup::{Controller, Installation, Selector};

use crate::{
    Error, Serving, Webhooks,
    admission::{Admitter, Phase},
    certificates::Target,
    server::READINESS_PATH,
    serving::PORT,
    webhooks::{CONVERSION_PATH, Named},
};

const NAME_LABEL: &str = "app.kubernetes.io/name";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
/// The cluster's own parts, which the operator's pods need in order to start.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
const CERTIFICATE_FOLDER: &str = "/var/run/webhook-certificate";

struct Manifests<'a> {
    webhooks: &'a Webhooks,
    installation: &'a Installation,
    serving: Serving,
}

impl Webhooks {
    /// As [`Installation::objects`], with the Service, the configurations and the rights of these
    /// webhooks. The Deployment passes the flags of `WebhookArgs` too.
    ///
    /// A converted kind's CRD gets all its versions. The one that [`Installation::crds`] has is stored,
    /// or if it has none, the hub.
    pub fn objects(
        &self,
        installation: &Installation,
        controllers: &[Controller],
    ) -> Result<Vec<Value>, Error> {
        self.check()?;
        let manifests =
            Manifests { webhooks: self, installation, serving: Serving::of(installation) };
        let mut objects = manifests.with_versions_and_stores()?.objects(controllers)?;
        let mut deployment = objects.pop().expect("an installation ends with its Deployment");
        manifests.expose(&mut deployment["spec"]["template"]["spec"]);
        objects.extend(manifests.rights());
        objects.extend((!self.uses_cert_manager).then(|| manifests.anchor()));
        objects.extend([manifests.service(), deployment]);
        // Last, since nothing that they cover can be written until a replica is ready.
        objects.extend(
            [Phase::Mutating, Phase::Validating]
                .map(|phase| manifests.configuration(phase))
                .into_iter()
                .flatten(),
        );
        Ok(objects)
    }

    /// The [`objects`](Self::objects) as YAML, for `kubectl apply`.
    pub fn yaml(
        &self,
        installation: &Installation,
        controllers: &[Controller],
    ) -> Result<String, Error> {
        let objects = self.objects(installation, controllers)?;
        serde_saphyr::to_string_multiple(&objects)
            .map_err(|error| Error::Invalid(error.to_string()))
    }
}

impl Manifests<'_> {
    fn with_versions_and_stores(&self) -> Result<Installation, Error> {
        let mut installation = self.installation.clone();
        self.webhooks.sources.iter().for_each(|source| source.grant(&mut installation));
        for conversion in &self.webhooks.conversions {
            let crd = conversion.install(&mut installation.crds);
            for version in &crd.spec.versions {
                conversion
                    .spoke(&format!("{}/{}", crd.spec.group, version.name))
                    .map_err(Error::Invalid)?;
            }
            let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": self.client(CONVERSION_PATH)});
            crd.spec.conversion =
                serde_json::from_value(json!({"strategy": "Webhook", "webhook": webhook})).ok();
            if let Some((key, value)) = self.injection() {
                crd.metadata.annotations.get_or_insert_default().insert(key, value);
            }
        }
        Ok(installation)
    }

    fn expose(&self, pod: &mut Value) {
        let Serving { service, .. } = &self.serving;
        // kustomize changes no flag, so the pod tells its own namespace and what its names have become.
        let mut flags = vec![
            format!("--webhook-bind-address=:{PORT}"),
            format!("--webhook-service=$(TRUEUP_POD_NAMESPACE)/{service}"),
            format!("--webhook-renamed={}=$(TRUEUP_POD_ACCOUNT)", self.installation.name),
        ];
        let field = |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let env = [
            field("TRUEUP_POD_NAMESPACE", "metadata.namespace"),
            field("TRUEUP_POD_ACCOUNT", "spec.serviceAccountName"),
        ];
        extend(&mut pod["containers"][0]["env"], env);
        if self.webhooks.uses_cert_manager {
            flags.push(format!("--webhook-cert-path={CERTIFICATE_FOLDER}"));
            extend(
                &mut pod["volumes"],
                [json!({"name": "certificate", "secret": {"secretName": service}})],
            );
            let mount =
                json!({"name": "certificate", "mountPath": CERTIFICATE_FOLDER, "readOnly": true});
            extend(&mut pod["containers"][0]["volumeMounts"], [mount]);
        }
        let container = &mut pod["containers"][0];
        extend(&mut container["args"], flags.into_iter().map(Value::from));
        extend(&mut container["ports"], [json!({"name": "webhook", "containerPort": PORT})]);
        // The manager's own probe waits for its stores, which may wait for a conversion by this Service.
        container["readinessProbe"] = json!({"httpGet": {"path": READINESS_PATH, "port": "webhook", "scheme": "HTTPS"}, "periodSeconds": 2});
        // A pod that is being deleted goes on serving until the Service has stopped choosing it.
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
    }

    fn rights(&self) -> Vec<Value> {
        let rule = |group: &str, resource: &str, name: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": verbs});
        let Serving { namespace, service, .. } = &self.serving;
        let mut rules = BTreeMap::<Option<&String>, Vec<Value>>::new();
        if !self.webhooks.uses_cert_manager {
            let targets = Target::all(self.webhooks, service).into_iter();
            let targets = targets.map(|Target { resource, name }| {
                rule(&resource.group, &resource.plural, &name, &["get", "patch", "watch"])
            });
            rules.insert(None, targets.collect());
            rules.insert(
                Some(namespace),
                vec![rule("", "secrets", service, &["create", "get", "patch", "watch"])],
            );
        }
        // A validator reads the object that is being scaled, and where its CRD keeps the number.
        for admitter in
            self.webhooks.hooks.iter().map(|hook| &hook.admitter).filter(|it| self.is_scaled(it))
        {
            let (ApiResource { group, plural, .. }, watched) =
                (&admitter.resource, &self.installation.namespaces);
            let is_namespaced = admitter.is_built_in()
                || self.crds_of(admitter).any(|crd| crd.spec.scope == "Namespaced");
            let places = if is_namespaced && !watched.is_empty() {
                watched.iter().map(Some).collect()
            } else {
                vec![None]
            };
            for place in places {
                rules
                    .entry(place)
                    .or_default()
                    .push(json!({"apiGroups": [group], "resources": [plural], "verbs": ["get"]}));
            }
            if !admitter.is_built_in() {
                let crd = rule(
                    "apiextensions.k8s.io",
                    "customresourcedefinitions",
                    &format!("{plural}.{group}"),
                    &["get"],
                );
                rules.entry(None).or_default().push(crd);
            }
        }

        let group = "rbac.authorization.k8s.io";
        let account = json!({"kind": "ServiceAccount", "name": self.installation.name, "namespace": namespace});
        let grant = |(place, rules): (Option<&String>, Vec<Value>)| {
            let (kind, mut metadata) =
                (if place.is_some() { "Role" } else { "ClusterRole" }, self.metadata());
            json_patch::merge(&mut metadata, &json!({"namespace": place}));
            let (api_version, role) =
                (format!("{group}/v1"), json!({"apiGroup": group, "kind": kind, "name": service}));
            [
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
                json!({"apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata, "roleRef": role, "subjects": [account]}),
            ]
        };
        rules.into_iter().flat_map(grant).collect()
    }

    /// kustomize renames what a role names only if a ConfigMap or a Secret has that name.
    fn anchor(&self) -> Value {
        let data = json!({"purpose": "It has kustomize rename the objects in the operator's roles as it renames this."});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.namespaced(), "data": data})
    }

    fn service(&self) -> Value {
        let port = json!({"name": "webhook", "port": 443, "targetPort": PORT});
        let spec = json!({"selector": {NAME_LABEL: self.installation.name}, "ports": [port]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": self.namespaced(), "spec": spec})
    }

    fn configuration(&self, phase: Phase) -> Option<Value> {
        let hooks = self.webhooks.hooks.iter().filter(|hook| hook.admitter.phase == phase);
        let hooks = hooks.flat_map(|hook| [Some(self.webhook(hook)), self.scale_webhook(hook)]);
        let (hooks, mut metadata) = (Vec::from_iter(hooks.flatten()), self.metadata());
        if let Some((key, value)) = self.injection() {
            metadata["annotations"] = json!({key: value});
        }
        let kind = format!("{phase:?}WebhookConfiguration");
        (!hooks.is_empty()).then(|| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": hooks}))
    }

    fn webhook(&self, Named { name, path, admitter }: &Named) -> Value {
        let (resource, options) = (&admitter.resource, &admitter.options);
        let mut resources = vec![&*resource.plural];
        if resource.kind == "Pod" && resource.group.is_empty() && admitter.validates_updates() {
            resources.extend(["pods/ephemeralcontainers", "pods/resize"]);
        }
        let rule = json!({
            "apiGroups": [resource.group], "apiVersions": [resource.version],
            "resources": resources, "operations": admitter.operations(),
        });
        let mut webhook = json!({
            "name": name,
            "clientConfig": self.client(path),
            "rules": [rule],
            "failurePolicy": if options.ignores_failure { "Ignore" } else { "Fail" },
            "timeoutSeconds": options.timeout.as_secs(),
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        });
        let named = |operator: &str, names: Vec<String>| LabelSelectorRequirement {
            key: NAMESPACE_LABEL.into(),
            operator: operator.into(),
            values: Some(names),
        };
        let Installation { namespaces: watched, namespace_selector, .. } = self.installation;
        let mut namespaces = options.namespaces.expressions();
        namespaces.extend(namespace_selector.iter().flat_map(Selector::expressions));
        namespaces.extend((!watched.is_empty()).then(|| named("In", watched.clone())));
        if admitter.is_built_in() {
            namespaces.push(named("NotIn", vec![SYSTEM_NAMESPACE.into()]));
            webhook["matchConditions"] =
                json!([{"name": "not-the-operator", "expression": self.not_the_operator()}]);
        }
        for (key, expressions) in
            [("namespaceSelector", namespaces), ("objectSelector", options.objects.expressions())]
        {
            if !expressions.is_empty() {
                webhook[key] = json!({"matchExpressions": expressions});
            }
        }
        webhook
    }

    /// A Scale has none of its object's labels, so the handler's side selects by those.
    fn scale_webhook(&self, hook: &Named) -> Option<Value> {
        let (mut webhook, resource) = (self.webhook(hook), &hook.admitter.resource);
        let rule = json!({
            "apiGroups": [resource.group], "apiVersions": ["*"],
            "resources": [format!("{}/scale", resource.plural)], "operations": ["UPDATE"],
        });
        json_patch::merge(
            &mut webhook,
            &json!({"name": format!("scale-{}", hook.name), "rules": [rule], "objectSelector": null}),
        );
        self.is_scaled(&hook.admitter).then_some(webhook)
    }

    fn is_scaled(&self, admitter: &Admitter) -> bool {
        let has_scale = |version: &CustomResourceDefinitionVersion| {
            version.subresources.as_ref().is_some_and(|all| all.scale.is_some())
        };
        let mut crds = self.crds_of(admitter).peekable();
        admitter.is_for_scale()
            && (crds.peek().is_none() || crds.flat_map(|crd| &crd.spec.versions).any(has_scale))
    }

    /// The kind's CRD as it is installed, and as each of its converted versions has it.
    fn crds_of(&self, admitter: &Admitter) -> impl Iterator<Item = &CustomResourceDefinition> {
        let is_it = move |crd: &&CustomResourceDefinition| {
            crd.spec.group == admitter.resource.group
                && crd.spec.names.plural == admitter.resource.plural
        };
        let spokes = self.webhooks.conversions.iter().flat_map(|conversion| &conversion.versions);
        self.installation.crds.iter().chain(spokes.map(|spoke| &spoke.crd)).filter(is_it)
    }

    /// In CEL. It spares what the operator needs in order to start: its pods and all else with its label,
    /// its Lease, its Secret and cert-manager's draft of that, the ConfigMap that every pod mounts, and its
    /// own writes to CRDs. The label alone would let anyone, anywhere, opt out.
    fn not_the_operator(&self) -> String {
        let (name, Serving { namespace, service, .. }) = (&self.installation.name, &self.serving);
        format!(
            "!(has(request.namespace) && request.namespace == '{namespace}' && \
             ((has(request.name) && request.name in ['{name}', '{service}', 'kube-root-ca.crt']) || \
             [object, oldObject].exists(o, o != null && \
             ((has(o.metadata.generateName) && o.metadata.generateName == '{service}-') || \
             (has(o.metadata.labels) && '{NAME_LABEL}' in o.metadata.labels && \
             o.metadata.labels['{NAME_LABEL}'] == '{name}'))))) && \
             !(request.resource.resource == 'customresourcedefinitions' && \
             request.userInfo.username == 'system:serviceaccount:{namespace}:{name}')"
        )
    }

    fn client(&self, path: &str) -> Value {
        json!({"service": {"namespace": self.serving.namespace, "name": self.serving.service, "path": path}})
    }

    /// The annotation that has cert-manager keep a `caBundle`.
    fn injection(&self) -> Option<(String, String)> {
        let Serving { namespace, service, .. } = &self.serving;
        self.webhooks
            .uses_cert_manager
            .then(|| ("cert-manager.io/inject-ca-from".into(), format!("{namespace}/{service}")))
    }

    fn metadata(&self) -> Value {
        json!({"name": self.serving.service, "labels": {NAME_LABEL: self.installation.name}})
    }

    fn namespaced(&self) -> Value {
        let mut metadata = self.metadata();
        metadata["namespace"] = self.serving.namespace.as_str().into();
        metadata
    }
}

/// The list may be absent.
fn extend(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    *list = list.as_array().into_iter().flatten().cloned().chain(items).collect();
}
