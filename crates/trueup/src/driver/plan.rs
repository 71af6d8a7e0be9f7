//! Which watches the declared sources need, and where each controller finds its own.

use std::{any::TypeId, collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{pass::CONNECTIONS, write::Turns};
use crate::{
    Controller, Error, Settings,
    context::StatusWords,
    engine::{CacheId, ControllerId, Engine, Pacing, Spec},
    settings::check_namespace,
    source::SourceSpec,
    why::history::History,
};

pub struct Plan {
    pub settings: Settings,
    /// One for each watch, by [`CacheId`].
    pub specs: Vec<Arc<Spec>>,
    /// By [`ControllerId`].
    pub wirings: Vec<Arc<Wiring>>,
}

/// A controller, bound to its stores.
pub struct Wiring {
    pub id: ControllerId,
    pub name: String,
    pub roots: Binding,
    pub reads: Vec<Binding>,
    /// The other controllers of this process whose roots are of the same kind, by the views that they read.
    pub rivals: Vec<Vec<TypeId>>,
    pub status_words: StatusWords,
    pub pacing: Pacing,
    pub stir: Notify,
    pub turns: Turns,
    pub history: Mutex<History>,
}

/// A source, and its store in each namespace.
pub struct Binding {
    pub source: SourceSpec,
    pub parts: Vec<Part>,
}

#[derive(Clone)]
pub struct Part {
    pub cache: CacheId,
    pub column: usize,
    pub namespaced: bool,
    pub spec: Arc<Spec>,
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

        let mut specs: Vec<Spec> = Vec::new();
        for source in controllers
            .iter()
            .flat_map(|controller| [&controller.roots].into_iter().chain(&controller.reads))
        {
            for namespace in scopes(source, &settings) {
                namespace.as_deref().map_or(Ok(()), check_namespace)?;
                let position = specs
                    .iter()
                    .position(|spec| serves(spec, source, &namespace))
                    .unwrap_or_else(|| {
                        let (resource, selector) =
                            (source.resource.clone(), source.selector.clone());
                        specs.push(Spec { resource, namespace, selector, columns: Vec::new() });
                        specs.len() - 1
                    });
                if column_of(&specs[position], source).is_none() {
                    specs[position].columns.push(source.column.clone());
                }
            }
        }
        let specs: Vec<_> = specs.into_iter().map(Arc::new).collect();

        let bind = |source: &SourceSpec| {
            let part = |namespace| {
                let cache = specs.iter().position(|spec| serves(spec, source, &namespace))?;
                Some(Part {
                    cache,
                    column: column_of(&specs[cache], source)?,
                    namespaced: source.namespaced,
                    spec: specs[cache].clone(),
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
            Arc::new(Wiring {
                id,
                name: controller.name.clone(),
                roots: bind(&controller.roots),
                reads: controller.reads.iter().map(bind).collect(),
                rivals: rivals
                    .map(|rival| rival.reads.iter().map(|read| read.view).collect())
                    .collect(),
                status_words: StatusWords::default(),
                pacing: Pacing { concurrency, max_backoff, min_interval: controller.min_interval },
                stir: Notify::new(),
                turns: Turns::new(concurrency.max(CONNECTIONS)),
                history: Mutex::default(),
            })
        };
        let wirings = controllers.iter().enumerate().map(wire).collect();
        Ok(Self { settings, specs, wirings })
    }

    pub fn install(&self, engine: &mut Engine) {
        self.specs.iter().for_each(|spec| engine.add_cache(spec.clone()));
        for wiring in &self.wirings {
            let roots: Vec<_> =
                wiring.roots.parts.iter().map(|part| (part.cache, part.column)).collect();
            let parts =
                wiring.reads.iter().chain([&wiring.roots]).flat_map(|binding| &binding.parts);
            engine.add_controller(&roots, parts.map(|part| part.cache).collect(), wiring.pacing);
        }
    }
}

impl Binding {
    /// The stores that hold `namespace`, or all of them.
    pub fn parts_in(&self, namespace: Option<&str>) -> Result<&[Part], Error> {
        let Some(namespace) = namespace else { return Ok(&self.parts) };
        let holds =
            |part: &&Part| part.spec.namespace.as_deref().is_none_or(|own| own == namespace);
        self.parts.iter().find(holds).map(std::slice::from_ref).ok_or_else(|| {
            Error::UnwatchedNamespace {
                kind: self.source.resource.kind.clone(),
                namespace: namespace.into(),
            }
        })
    }
}

fn scopes(source: &SourceSpec, settings: &Settings) -> BTreeSet<Option<String>> {
    match source.namespaces_or(&settings.namespaces) {
        namespaces @ [_, ..] if source.namespaced => namespaces.iter().cloned().map(Some).collect(),
        _ => [None].into(),
    }
}

fn serves(spec: &Spec, source: &SourceSpec, namespace: &Option<String>) -> bool {
    spec.resource == source.resource
        && spec.namespace == *namespace
        && spec.selector == source.selector
}

fn column_of(spec: &Spec, source: &SourceSpec) -> Option<usize> {
    spec.columns.iter().position(|column| column.id() == source.column.id())
}
