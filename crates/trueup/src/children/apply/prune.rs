//! Telling one controller's children from those of another controller of the same root.
//!
//! A child carries its controller's name only where there is reason to expect another, so one
//! without a name may be anyone's. If two programs both take it for theirs, the one whose child is
//! deleted makes it again with its full name, and there it ends.

use std::{collections::HashSet, marker::PhantomData};

use kube::core::ApiResource;

use super::Applied;
use crate::{
    Object,
    pass::{Fights, Pass},
};

/// A controller, as the applier of one root's children of kind `T`.
pub struct Applier<'a, T> {
    pass: &'a Pass,
    /// Its name isn't the default, which suggests that the root has other controllers.
    is_named: bool,
    /// Another controller in this process applies this kind under the same roots.
    has_rival: bool,
    of: PhantomData<fn() -> T>,
}

/// The uids of children that a key has named, though they don't carry its controller's name.
#[derive(Default)]
struct Claims(HashSet<String>);

impl<'a, T: 'static> Applier<'a, T> {
    pub fn new(pass: &'a Pass, resource: &ApiResource) -> Self {
        let declaration = &pass.declaration;
        Self {
            pass,
            is_named: declaration.name != declaration.roots().resource.kind.to_lowercase(),
            has_rival: declaration.has_rival_applying(resource),
            of: PhantomData,
        }
    }

    /// The name to write on a child, given in words, that now carries `stored`.
    pub fn mark(&self, child: String, stored: Option<&str>) -> Option<String> {
        match stored.filter(|name| self.answers_to(name)) {
            Some(name) => Some(name.into()),
            None if Fights::has_remade(&self.pass.memory, child) => Some(self.pass.identity()),
            None => (self.is_named || self.has_rival).then(|| self.pass.declaration.name.clone()),
        }
    }

    /// Notes that the pass names this child, so that it is pruned when a later one doesn't.
    pub fn claim(&self, child: &Object<Applied<T>>) {
        if !self.has_applied(child) {
            self.pass.memory.with(|Claims(claims)| claims.insert(child.uid()));
        }
    }

    pub fn has_applied(&self, child: &Object<Applied<T>>) -> bool {
        let Some(last) = &child.last else { return false };
        let is_ours = match &last.applier {
            Some(name) => self.answers_to(name),
            // A named controller marks all that it makes, but version 0.1 marked nothing.
            None => !self.has_rival && (!self.is_named || self.pass.inherited),
        };
        is_ours
            || self
                .pass
                .memory
                .peek(|Claims(claims)| claims.contains(&child.uid()))
                .unwrap_or(false)
    }

    fn answers_to(&self, name: &str) -> bool {
        name == self.pass.declaration.name || name == self.pass.identity()
    }
}
