//! Finding the children that their source's selector hides, as after an upgrade that changed it.

use std::{collections::HashMap, sync::Arc};

use kube::{
    api::{ListParams, ObjectList, ObjectMeta},
    core::PartialObjectMeta,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{
    AnyContext, Error, Key, Reader,
    engine::CacheId,
    names::OWNER_LABEL,
    object::marks::{Marks, ROOT, Role, annotation, label},
    object::{
        Collection,
        source::{AnySource, Purpose},
    },
    pass::{Standing, collection},
};

const PAGE: u32 = 500;

/// By store, what one list beyond its selector has found. All of a controller's keys share it.
#[derive(Default)]
struct Searches(HashMap<CacheId, Arc<OnceCell<Mutex<Found>>>>);

/// Hidden children, by their root's uid or name.
type Found = HashMap<String, Vec<Key>>;

impl AnyContext {
    /// Gives the root's hidden children in one source of marks the labels that it selects by.
    pub(super) async fn reveal(&self, source: &AnySource) -> Result<(), Error> {
        let may_be_far = self.may_be_far(source);
        let reader = Reader::<Marks>::new(&self.pass, self.target(), Some(source));
        let reader = if may_be_far { reader.all_namespaces() } else { reader };
        let roots = [self.pass.root.uid.to_string(), self.pass.root_name()];
        for store in reader.stores()? {
            let searches = &self.pass.declaration.memory;
            let search = searches.with(|Searches(all)| all.entry(store.cache).or_default().clone());
            let found = search
                .get_or_try_init(async || self.search(&store.collection, "").await.map(Mutex::new))
                .await?;
            let mut keys = Vec::from_iter(
                roots.iter().filter_map(|root| found.lock().get(root).cloned()).flatten(),
            );
            if may_be_far && self.pass.root.terminating {
                // No later pass would find one that has lost its label since that list.
                let ours = format!("{OWNER_LABEL}={}", roots[0]);
                keys.extend(self.search(&store.collection, &ours).await?.into_values().flatten());
            }
            for key in keys {
                self.relabel(source, &key).await?;
            }
            roots.iter().for_each(|root| _ = found.lock().remove(root));
        }
        Ok(())
    }

    async fn search(&self, of: &Collection, labels: &str) -> Result<Found, Error> {
        let (objects, mut found) =
            (collection(&of.resource, of.namespace.as_deref()), Found::new());
        let mut params =
            ListParams::default().labels(labels).fields(&of.fields.to_string()).limit(PAGE);
        loop {
            let page: ObjectList<PartialObjectMeta> =
                self.send(objects.list_metadata(&params)).await?;
            for object in page.items.into_iter().map(|object| object.metadata) {
                if let Some(root) = self
                    .root_of(&object)
                    .filter(|_| !of.selector.matches_with(|key| label(&object, key)))
                {
                    let [namespace, name] = [&object.namespace, &object.name]
                        .map(|text| text.as_deref().unwrap_or_default());
                    found.entry(root.into()).or_default().push(Key::namespaced(namespace, name));
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(found);
            }
        }
    }

    fn root_of<'a>(&self, object: &'a ObjectMeta) -> Option<&'a str> {
        match object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
        {
            Some(owner) => {
                (owner.kind == self.pass.declaration.roots().resource.kind).then_some(&owner.uid)
            }
            None => annotation(object, ROOT),
        }
    }

    /// A label that a child has is changed only if the child is surely this controller's.
    async fn relabel(&self, source: &AnySource, key: &Key) -> Result<(), Error> {
        let Some(live) = self.live_metadata(&source.resource, key).await? else { return Ok(()) };
        let is_ours = Role::of(&live).map(|role| role.by == self.pass.declaration.identity);
        let shows = |other: &AnySource| {
            other.purpose == Purpose::Marks
                && other.is_of(&source.resource)
                && other.selector.matches_with(|key| label(&live, key))
        };
        if !matches!(self.standing(&source.resource.kind, &live), Standing::Child | Standing::Lost)
            || is_ours == Some(false)
            || self.sources().any(shows)
        {
            return Ok(());
        }
        let mut labels = json!({});
        for requirement in source.selector.requirements() {
            match label(&live, &requirement.key) {
                value if requirement.is_met_by(value) => {}
                Some(_) if is_ours.is_none() => return Ok(()),
                _ if requirement.negated => labels[&*requirement.key] = json!(null),
                _ => {
                    labels[&*requirement.key] =
                        json!(requirement.values.first().map_or("", |value| value))
                }
            }
        }
        self.mark(&source.resource, &live, json!({"labels": labels})).await
    }
}
