//! Deleting an object, and saying which call asked for that.

use std::{collections::BTreeMap, fmt, panic::Location};

use kube::api::{DeleteParams, Preconditions, PropagationPolicy};
use serde::de::IgnoredAny;

use super::{AnyContext, Pass, collection, unless_gone};
use crate::{
    Error, Object, View,
    hub::DELETED,
    object::{Collection, Record},
};

/// The header in which a delete names its call.
const CALL: &str = "trueup-call";
/// How many objects one Event names.
const MOST_NAMED: usize = 10;

/// What asked for a delete, in words.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call(String);

/// What a pass has deleted.
#[derive(Default)]
pub struct Deletions(BTreeMap<Call, Vec<String>>);

impl Call {
    /// The user's call of `method`.
    pub fn new(method: &str, at: &Location) -> Self {
        // The rest of the path may be of the machine that built the program.
        let folder = at.file().rmatch_indices(['/', '\\']).nth(1).map_or(0, |(slash, _)| slash + 1);
        Self(format!("`{method}` at {}:{}", &at.file()[folder..], at.line()))
    }

    pub fn of_root() -> Self {
        Self("the root's deletion".into())
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl AnyContext {
    /// Deletes this very object, in the cluster that it was read from, and never a successor under its name.
    /// One that is already gone counts as deleted. An Event and a log line name the call.
    #[track_caller]
    pub fn delete<V: View>(&self, object: &Object<V>) -> impl Future<Output = Result<(), Error>> {
        self.delete_with(object, PropagationPolicy::Background)
    }

    /// As [`delete`](Self::delete), and says what becomes of the object's own dependents.
    #[track_caller]
    pub fn delete_with<V: View>(
        &self,
        object: &Object<V>,
        propagation: PropagationPolicy,
    ) -> impl Future<Output = Result<(), Error>> {
        let call = Call::new("delete", Location::caller());
        async move { self.remove(&object.collection, &object.record, propagation, &call).await }
    }

    pub(crate) async fn remove(
        &self,
        from: &Collection,
        record: &Record,
        propagation: PropagationPolicy,
        call: &Call,
    ) -> Result<(), Error> {
        let only_this = Preconditions { uid: Some(record.uid.to_string()), resource_version: None };
        let params = DeleteParams { propagation_policy: Some(propagation), ..Default::default() };
        let (key, params) = (record.key(), params.preconditions(only_this));
        let mut request = collection(&from.resource, key.namespace()).delete(key.name(), &params);
        if let (Ok(request), Ok(call)) = (&mut request, call.0.parse()) {
            request.headers_mut().insert(CALL, call);
        }
        let result = self.aimed_at(&from.cluster)?.send::<IgnoredAny>(request).await;
        let object = match &result {
            Ok(_) => from.describe(&key),
            Err(Error::InDoubt { .. }) => format!("perhaps {}", from.describe(&key)),
            Err(_) => return result.map(drop).or_else(unless_gone),
        };
        tracing::info!(object, %call, "deleted");
        self.pass.deletions.lock().0.entry(call.clone()).or_default().push(object);
        result.map(drop)
    }
}

impl Pass {
    /// Records one Event for each call that has deleted anything.
    pub(crate) async fn report_deletions(&self) {
        let Deletions(deletions) = std::mem::take(&mut *self.deletions.lock());
        for (call, mut objects) in deletions {
            objects.sort_unstable();
            let more = objects.split_off(objects.len().min(MOST_NAMED)).len();
            objects.extend((more > 0).then(|| format!("and {more} more")));
            let message = format!("{call} deleted {}", objects.join(", "));
            self.epilogue().event("Normal", DELETED, &message).await;
        }
    }
}
