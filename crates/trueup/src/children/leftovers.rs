//! Children that passes no longer name. They stay, and are reported.

use kube::core::ApiResource;
use prometheus_client::metrics::gauge::Gauge;

use crate::{
    AnyContext, Object,
    engine::Memory,
    names::OWNER_LABEL,
    object::marks::{self, HOLD, Life, Marks},
};

/// A key's leftovers in words, which its controller's gauge counts for as long as the key lasts.
#[derive(Default)]
pub struct Leftovers(Vec<String>, Gauge);

impl Leftovers {
    pub fn of(memory: &Memory) -> Vec<String> {
        memory.peek(|Self(leftovers, _): &mut Self| leftovers.clone()).unwrap_or_default()
    }
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.1.dec_by(self.0.len() as i64);
    }
}

impl AnyContext {
    /// Those of the root's children that the pass hasn't named. A copy of a child
    /// isn't among them, nor is one that someone has taken from the root.
    pub(super) fn unnamed(
        &self,
        mut children: Vec<Object<Marks>>,
        resource: &ApiResource,
    ) -> Vec<Object<Marks>> {
        let named = self.scratch.named.lock();
        children.retain(|child| {
            let is_sealed =
                |seal| marks::is_seal_of(seal, &resource.kind, child.namespace(), child.name());
            let has_lost_label =
                self.is_far(child.namespace()) && child.label(OWNER_LABEL).is_none();
            !named.children.contains_key(&self.child_id(resource, &child.record.key()))
                && (self.pass.controls(child) || has_lost_label)
                && child.role.as_ref().is_none_or(|role| is_sealed(&role.child))
        });
        children
    }

    /// An unnamed child with what would remove it, unless it is another's or is meant to stay.
    pub(super) fn as_leftover(&self, child: &Object<Marks>) -> Option<String> {
        let declaration = &self.pass.declaration;
        let is_ours = match (&child.role, &child.last) {
            (Some(role), _) => role.by == declaration.identity,
            (None, Some(last)) if last.hash.is_some() => last
                .applier
                .as_ref()
                .is_none_or(|name| *name == declaration.name || self.pass.answers_to(name)),
            _ => child.is_held,
        };
        let role = child.role.clone().unwrap_or_default();
        let kind = &child.collection.resource.kind;
        let remedy = match (role.life, role.set.as_deref()) {
            _ if !is_ours || role.retained => return None,
            _ if child.is_terminating() && child.is_held => {
                format!(
                    "it is deleted, and waits for `create_once` to see how it ended, or for its finalizer {HOLD} to be removed"
                )
            }
            _ if child.is_terminating() || child.is_held => return None,
            (Life::Once, _) => return None,
            (Life::Applied, Some(set))
                if self
                    .scratch
                    .named
                    .lock()
                    .sets
                    .contains(&self.set_id(&child.collection.resource, set)) =>
            {
                "its set will delete it once the other members are in place and ready".into()
            }
            (Life::Applied, Some("")) => {
                format!("`cx.apply::<{kind}>(..)` without it would delete it")
            }
            (Life::Applied, Some(set)) => {
                format!("`cx.apply::<{kind}>(..).set({set:?})` without it would delete it")
            }
            (Life::Applied, None) => {
                format!(
                    "`cx.delete` would delete it. Keep a child that comes and goes with `cx.apply::<{kind}>(option)`"
                )
            }
            (Life::IfAbsent, _) => "`cx.delete` would delete it".into(),
        };
        Some(format!(
            "{} is no longer named: {remedy}",
            child.collection.describe(&child.record.key())
        ))
    }

    pub(super) fn remember_leftovers(&self, leftovers: Vec<String>) {
        let (memory, gauge) = (&self.pass.memory, &self.pass.declaration.leftovers);
        if leftovers != Leftovers::of(memory) {
            gauge.inc_by(leftovers.len() as i64);
            memory.with(|kept| *kept = Leftovers(leftovers, gauge.clone()));
        }
    }
}
