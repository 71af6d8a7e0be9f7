//! The two steps of a pass that know the root's type.

use std::{error::Error as StdError, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kube::Resource;

use crate::{
    Action, Context, Error, View,
    pass::{Failure, Pass, report},
    types::error::BoxError,
};

pub struct Steps {
    pub reconcile: Box<Reconcile>,
    /// Runs after a pass that left the root's status alone.
    pub report: fn(Arc<Pass>, Option<Failure>) -> BoxFuture<'static, ()>,
}

type Reconcile = dyn Fn(Arc<Pass>) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync;

impl Steps {
    pub fn new<K, F, Fut, E>(reconciler: F) -> Self
    where
        K: View<Of = K> + Resource,
        F: Fn(Arc<K>, Context<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let reconciler = Arc::new(reconciler);
        let reconcile = move |pass| {
            let reconciler = reconciler.clone();
            let whole = async move {
                let cx = Context::<K>::new(pass)?;
                if let Some(action) = cx.begin().await? {
                    return Ok(action);
                }
                let outcome = reconciler(cx.root().clone(), cx.clone()).await.map_err(Into::into);
                if outcome
                    .as_ref()
                    .is_err_and(|error| matches!(ours(&**error), Some(Error::Terminating)))
                {
                    return Ok(Action::await_change());
                }
                let ended = cx.end(outcome.as_ref().ok().copied()).await;
                outcome.and_then(|action| Ok(ended.map(|()| action)?))
            };
            whole.boxed()
        };
        Self {
            reconcile: Box::new(reconcile),
            report: |pass, failure| report::<K>(pass, failure).boxed(),
        }
    }
}

/// A reconciler's own error type may wrap ours.
pub fn ours<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Error> {
    std::iter::successors(Some(error), |&error| error.source())
        .find_map(|error| error.downcast_ref())
}
