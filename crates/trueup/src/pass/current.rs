//! The pass that a task is running, for a reconciler that isn't given its context.

use std::sync::{Arc, OnceLock};

use kube::core::DynamicObject;

use super::{AnyContext, Context, Pass};
use crate::{Error, cluster::Author, hub::Term};

tokio::task_local! {
    static CURRENT: Current;
}

pub(crate) struct Current(Arc<Pass>, OnceLock<AnyContext>);

impl Current {
    pub fn scope<F: Future>(
        pass: Arc<Pass>,
        cx: Option<AnyContext>,
        work: F,
    ) -> impl Future<Output = F::Output> {
        CURRENT.scope(Self(pass, cx.map_or_else(OnceLock::new, OnceLock::from)), work)
    }

    pub fn context() -> Result<AnyContext, Error> {
        let context = |Self(pass, cx): &Self| match cx.get() {
            Some(cx) => Ok(cx.clone()),
            None => Context::<DynamicObject>::new(pass.clone())
                .map(|new| cx.get_or_init(|| (*new).clone()).clone()),
        };
        CURRENT.try_with(context).unwrap_or(Err(Error::PassEnded))
    }

    /// The pass, if it is one of the manager that has this term.
    pub fn author(term: &Arc<Term>) -> Option<Author> {
        let author = |Self(pass, _): &Self| {
            Arc::ptr_eq(&pass.registry.term, term).then(|| Author::Pass(pass.writer.clone()))
        };
        CURRENT.try_with(author).ok()?
    }
}
