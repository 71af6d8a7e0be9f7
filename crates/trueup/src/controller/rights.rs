use kube::core::ApiResource;

/// One RBAC verb on one resource.
#[derive(Clone)]
pub(crate) struct Right {
    pub group: String,
    pub resource: String,
    pub namespaced: bool,
    pub verb: String,
    /// With none, it holds for every name.
    pub names: Vec<String>,
}

impl Right {
    pub fn new(resource: &ApiResource, namespaced: bool, verb: &str) -> Self {
        if let Some((subresource, verb)) = verb.split_once('/') {
            return Self::new(resource, namespaced, verb).on(subresource);
        }
        Self {
            group: resource.group.clone(),
            resource: resource.plural.clone(),
            namespaced,
            verb: verb.into(),
            names: Vec::new(),
        }
    }

    /// The server authorizes a create before it knows the name, unless that is in the path.
    pub fn named(self, names: &[&str]) -> Self {
        let is_nameless = self.verb == "create" && !self.resource.contains('/');
        Self {
            names: names.iter().filter(|_| !is_nameless).map(|&name| name.into()).collect(),
            ..self
        }
    }

    pub fn is_on(&self, resource: &ApiResource) -> bool {
        self.group == resource.group && self.resource.split('/').next() == Some(&resource.plural)
    }

    pub fn on(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }
}
