//! The two steps of a pass that know the root's type.

use std::{any::TypeId, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kube::Resource;

use crate::{
    Action, Context, Error, View,
    pass::{Failure, Pass, report},
    types::error::{BoxError, TERMINATING},
};

pub struct Steps {
    pub reconcile: Box<Reconcile>,
    /// The controller's own rule for pausing, with the type that it takes.
    pub pause: Option<(TypeId, Box<Rule>)>,
    /// Runs after a pass that left the root's status alone.
    pub report: fn(Arc<Pass>, Option<Failure>) -> BoxFuture<'static, ()>,
}

type Rule = dyn Fn(Arc<Pass>) -> Result<bool, Error> + Send + Sync;
/// It is also given what that rule has said.
type Reconcile = dyn Fn(Arc<Pass>, Result<bool, Error>) -> BoxFuture<'static, Result<Action, BoxError>>
    + Send
    + Sync;

impl Steps {
    pub fn new<K, F, Fut, E>(reconciler: F) -> Self
    where
        K: View<Of = K> + Resource,
        F: Fn(Arc<K>, Context<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let reconciler = Arc::new(reconciler);
        let reconcile = move |pass, is_paused| {
            let reconciler = reconciler.clone();
            let whole = async move {
                let cx = Context::<K>::new(pass)?;
                if let Some(action) = cx.begin(is_paused).await? {
                    return Ok(action);
                }
                let outcome = reconciler(cx.root().clone(), cx.clone()).await.map_err(Into::into);
                let class = outcome.as_ref().err().and_then(|error| Error::class_of(&**error));
                if let Some((TERMINATING, _)) = class {
                    return Ok(Action::await_change());
                }
                let ended = cx.end(outcome.as_ref().ok().copied()).await;
                outcome.and_then(|action| Ok(ended.map(|()| action)?))
            };
            whole.boxed()
        };
        Self {
            reconcile: Box::new(reconcile),
            pause: None,
            report: |pass, failure| {
                let cx = Context::<K>::new(pass.clone()).ok();
                report(pass, cx.as_deref().cloned(), failure).boxed()
            },
        }
    }

    pub fn run(&self, pass: Arc<Pass>) -> BoxFuture<'static, Result<Action, BoxError>> {
        let is_paused = self.pause.as_ref().map_or(Ok(false), |(_, rule)| rule(pass.clone()));
        (self.reconcile)(pass, is_paused)
    }
}
