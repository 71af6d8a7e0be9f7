//! Which watches the declared sources need, and where each controller finds its own.

use std::{any::TypeId, collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{pass::CONNECTIONS, write::WriteLimit};
use crate::{
    Controller, Error, Settings,
    context::StatusWords,
    engine::{CacheId, ControllerId, Engine, Pacing},
    object::{Collection, source::AnySource},
    types::settings::check_namespace,
    why::history::History,
};

pub struct Plan {
    pub settings: Settings,
    /// One for each watch, by [`CacheId`].
    pub collections: Vec<Arc<Collection>>,
    /// By [`ControllerId`].
    pub declarations: Vec<Arc<Declaration>>,
}

/// A controller, bound to its stores.
pub struct Declaration {
    pub id: ControllerId,
    pub name: String,
    pub roots: Binding,
    pub reads: Vec<Binding>,
    /// The other controllers of this process whose roots are of the same kind, by the views that they read.
    pub rivals: Vec<Vec<TypeId>>,
    pub status_words: StatusWords,
    pub pacing: Pacing,
    pub has_work: Notify,
    pub write_limit: WriteLimit,
    pub history: Mutex<History>,
}

/// A source, and its store in each namespace.
pub struct Binding {
    pub source: AnySource,
    pub parts: Vec<StoreView>,
}

#[derive(Clone)]
pub struct StoreView {
    pub cache: CacheId,
    pub column: usize,
    pub namespaced: bool,
    pub collection: Arc<Collection>,
}

impl Plan {
    pub fn new(settings: Settings, controllers: &[Controller]) -> Result<Self, String> {
        settings.check()?;
        let mut names = BTreeSet::new();
        if let Some(twin) = controllers.iter().find(|controller| !names.insert(&controller.name)) {
            return Err(format!(
                "two controllers are named {:?}: rename one with `Controller::name`",
                twin.name
            ));
        }

        let mut collections: Vec<Collection> = Vec::new();
        for source in controllers
            .iter()
            .flat_map(|controller| [&controller.roots].into_iter().chain(&controller.reads))
        {
            for namespace in scopes(source, &settings) {
                namespace.as_deref().map_or(Ok(()), check_namespace)?;
                let position = collections
                    .iter()
                    .position(|collection| serves(collection, source, &namespace))
                    .unwrap_or_else(|| {
                        let (resource, selector) =
                            (source.resource.clone(), source.selector.clone());
                        collections.push(Collection {
                            resource,
                            namespace,
                            selector,
                            columns: Vec::new(),
                        });
                        collections.len() - 1
                    });
                if column_of(&collections[position], source).is_none() {
                    collections[position].columns.push(source.column.clone());
                }
            }
        }
        let collections: Vec<_> = collections.into_iter().map(Arc::new).collect();

        let bind = |source: &AnySource| {
            let part = |namespace| {
                let cache = collections
                    .iter()
                    .position(|collection| serves(collection, source, &namespace))?;
                Some(StoreView {
                    cache,
                    column: column_of(&collections[cache], source)?,
                    namespaced: source.namespaced,
                    collection: collections[cache].clone(),
                })
            };
            Binding {
                source: source.clone(),
                parts: scopes(source, &settings).into_iter().filter_map(part).collect(),
            }
        };
        let wire = |(id, controller): (usize, &Controller)| {
            let Settings { concurrency, max_backoff, .. } = settings;
            let kind = |controller: &Controller| {
                let resource = &controller.roots.resource;
                (resource.group.clone(), resource.kind.clone())
            };
            let rivals = controllers
                .iter()
                .filter(|other| other.name != controller.name && kind(other) == kind(controller));
            Arc::new(Declaration {
                id,
                name: controller.name.clone(),
                roots: bind(&controller.roots),
                reads: controller.reads.iter().map(bind).collect(),
                rivals: rivals
                    .map(|rival| rival.reads.iter().map(|read| read.view).collect())
                    .collect(),
                status_words: StatusWords::default(),
                pacing: Pacing { concurrency, max_backoff, min_interval: controller.min_interval },
                has_work: Notify::new(),
                write_limit: WriteLimit::new(concurrency.max(CONNECTIONS)),
                history: Mutex::default(),
            })
        };
        let declarations = controllers.iter().enumerate().map(wire).collect();
        Ok(Self { settings, collections, declarations })
    }

    pub fn install(&self, engine: &mut Engine) {
        self.collections.iter().for_each(|collection| engine.add_cache(collection.clone()));
        for declaration in &self.declarations {
            let roots: Vec<_> =
                declaration.roots.parts.iter().map(|part| (part.cache, part.column)).collect();
            let parts = declaration
                .reads
                .iter()
                .chain([&declaration.roots])
                .flat_map(|binding| &binding.parts);
            engine.add_controller(
                &roots,
                parts.map(|part| part.cache).collect(),
                declaration.pacing,
            );
        }
    }
}

impl Binding {
    /// The stores that hold `namespace`, or all of them.
    pub fn parts_in(&self, namespace: Option<&str>) -> Result<&[StoreView], Error> {
        let Some(namespace) = namespace else { return Ok(&self.parts) };
        let holds = |part: &&StoreView| {
            part.collection.namespace.as_deref().is_none_or(|own| own == namespace)
        };
        self.parts.iter().find(holds).map(std::slice::from_ref).ok_or_else(|| {
            Error::UnwatchedNamespace {
                kind: self.source.resource.kind.clone(),
                namespace: namespace.into(),
            }
        })
    }
}

fn scopes(source: &AnySource, settings: &Settings) -> BTreeSet<Option<String>> {
    match source.namespaces_or(&settings.namespaces) {
        namespaces @ [_, ..] if source.namespaced => namespaces.iter().cloned().map(Some).collect(),
        _ => [None].into(),
    }
}

fn serves(collection: &Collection, source: &AnySource, namespace: &Option<String>) -> bool {
    collection.resource == source.resource
        && collection.namespace == *namespace
        && collection.selector == source.selector
}

fn column_of(collection: &Collection, source: &AnySource) -> Option<usize> {
    collection.columns.iter().position(|column| column.id() == source.column.id())
}
