//! Declaring webhooks.

use std::{any::Any, fmt};

use serde_json::Value;
use trueup::{Source, View};

use crate::{
    Error,
    admission::{Admitter, Mutator, Validator},
    conversion::{Conversion, Spoke, Version},
    error::BoxError,
    stores::Declared,
};

pub const CONVERSION_PATH: &str = "/convert";

/// An operator's webhooks. Their paths, their manifests and their rights follow from these declarations.
///
/// Handlers are plain functions. Each call has a thread to itself, so it may block, and
/// `tokio::runtime::Handle::current().block_on(..)` awaits. Writes to the status reach no handler.
#[derive(Default)]
#[must_use]
pub struct Webhooks {
    pub(crate) hooks: Vec<Named>,
    pub(crate) conversions: Vec<Conversion>,
    pub(crate) sources: Vec<Box<dyn Declared>>,
    pub(crate) uses_cert_manager: bool,
    /// What is wrong with the declarations.
    faults: Vec<String>,
}

pub struct Named {
    /// In its configuration, and so in the API server's messages.
    pub name: String,
    /// As kubebuilder would have it.
    pub path: String,
    pub admitter: Admitter,
}

impl Webhooks {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a validating webhook: of creates and updates if the handler takes a
    /// [`Review`](crate::Review), and of deletes if it takes a [`Deletion`](crate::Deletion).
    ///
    /// Scaling an object is an update of it, as are resizing a pod and adding an ephemeral container.
    pub fn validate<Shape>(self, handler: impl Validator<Shape>) -> Self {
        self.add(handler.admitter())
    }

    /// Adds a mutating webhook. Those of one kind run in the order of their declaration.
    ///
    /// Only what the handler changes is patched, so a field that `K` doesn't know is neither dropped nor
    /// rewritten, and follows its item through a list.
    pub fn mutate<Shape>(self, handler: impl Mutator<Shape>) -> Self {
        self.add(handler.admitter())
    }

    /// Converts between `K` and `Hub`, through `From` or `TryFrom` in both directions. Call it for each
    /// other version, with the same hub.
    ///
    /// A conversion must keep the metadata, of which it may change the labels and annotations.
    /// Whatever it drops or changes is kept in an annotation, and comes back in the other direction.
    /// An object that fails to convert is served with no spec, and harms no other.
    pub fn convert<K, Hub>(mut self) -> Self
    where
        K: Version + TryFrom<Hub, Error: Into<BoxError>>,
        Hub: Version + TryFrom<K, Error: Into<BoxError>>,
    {
        let (spoke, hub) = (Spoke::new::<K, Hub>(), Spoke::hub::<Hub>());
        let is_ours =
            |conversion: &Conversion| conversion.is_of(&hub.resource.group, &hub.resource.kind);
        let position = self.conversions.iter().position(is_ours).unwrap_or_else(|| {
            self.conversions.push(Conversion { versions: vec![Spoke::hub::<Hub>()] });
            self.conversions.len() - 1
        });
        self.faults.extend(self.conversions[position].add(spoke, &hub).err());
        self
    }

    /// Keeps a store on every replica, for handlers to read with [`Request::store`](crate::Request::store).
    /// It shares its watch with the controllers.
    pub fn reads<V: View>(mut self, source: Source<V>) -> Self {
        if self.sources.iter().any(|other| (&**other as &dyn Any).is::<Source<V>>()) {
            self.faults.push(format!("two stores of {} are declared", std::any::type_name::<V>()));
        }
        self.sources.push(Box::new(source));
        self
    }

    /// Makes the manifests take the certificate from cert-manager: from a `Certificate`, and its
    /// Secret, that are named as the Service is.
    pub fn with_cert_manager(self) -> Self {
        Self { uses_cert_manager: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.faults.first().map_or(Ok(()), |fault| Err(Error::Invalid(fault.clone())))
    }

    /// The conversion of an object's kind.
    pub(crate) fn conversion(&self, object: &Value) -> Result<&Conversion, String> {
        let [from, kind] =
            ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default());
        let group = from.split('/').next().unwrap_or_default();
        let found = self.conversions.iter().find(|conversion| conversion.is_of(group, kind));
        found.ok_or_else(|| format!("no conversion of {kind:?} in {from:?} is declared"))
    }

    fn add(mut self, admitter: Admitter) -> Self {
        let (verb, resource) = (admitter.verb(), &admitter.resource);
        let earlier = self.hooks.iter().map(|hook| &hook.admitter);
        let suffix = match earlier
            .filter(|other| other.verb() == verb && other.resource == *resource)
            .count()
        {
            0 => String::new(),
            count => format!("-{}", count + 1),
        };
        let (group, version) = (&resource.group, &resource.version);
        let name = format!("{verb}{suffix}.{version}.{}.{group}", resource.plural);
        let path = format!(
            "/{verb}-{}-{version}-{}{suffix}",
            group.replace('.', "-"),
            resource.kind.to_lowercase()
        );
        if self.hooks.iter().any(|hook| hook.path == path) {
            self.faults.push(format!("two kinds would have the path {path}"));
        }
        self.faults.extend(admitter.check().err());
        self.hooks.push(Named { name: name.trim_end_matches('.').into(), path, admitter });
        self
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conversions = self.conversions.iter().map(|conversion| &conversion.hub().resource.kind);
        f.debug_struct("Webhooks")
            .field("hooks", &Vec::from_iter(self.hooks.iter().map(|hook| &hook.admitter)))
            .field("conversions", &Vec::from_iter(conversions))
            .finish_non_exhaustive()
    }
}
