use kube::core::ApiResource;

/// One RBAC verb on one resource.
#[derive(Clone)]
pub(crate) struct Right {
    pub group: String,
    pub resource: String,
    pub namespaced: bool,
    pub verb: String,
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
        }
    }

    pub fn is_on(&self, resource: &ApiResource) -> bool {
        self.group == resource.group && self.resource.split('/').next() == Some(&resource.plural)
    }

    pub fn on(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }
}
