//! The functions that can be handlers. `Shape` only tells the implementations apart, and is inferred.

use std::sync::Arc;

use kube::{
    Resource,
    core::{ApiResource, PartialObjectMeta},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use trueup::{names::UNCONVERTED, trim_managed_fields};

use super::{
    hook::{Admitter, Hook, Phase},
    patch::patch,
    review::{Deletion, Operation, Review},
    verdict::Verdict,
    wire::{Asked, Outcome},
};
use crate::{decode::decode, stores::Stores};

const WRITES: &[Operation] = &[Operation::Create, Operation::Update];

/// A function of a [`Review<K>`] or a [`Deletion<K>`] that returns a [`Verdict`], or a [`Hook`] of one.
#[diagnostic::on_unimplemented(
    message = "this is not a validating handler",
    note = "write `|review: Review<K>| allow()` or `|deletion: Deletion<K>| allow()`, with the type"
)]
pub trait Validator<Shape> {
    #[doc(hidden)]
    fn admitter(self) -> Admitter;
}

/// A function that edits a `&mut K` or a `&mut` [`Review<K>`], or a [`Hook`] of one. It may return a
/// [`Verdict`].
#[diagnostic::on_unimplemented(
    message = "this is not a mutating handler",
    note = "write `|object: &mut K| ..` or `|review: &mut Review<K>| ..`, with the type"
)]
pub trait Mutator<Shape> {
    #[doc(hidden)]
    fn admitter(self) -> Admitter;
}

impl<F, K, V> Validator<Review<K>> for F
where
    F: Fn(Review<K>) -> V + Send + Sync + 'static,
    K: Resource<DynamicType = ()> + DeserializeOwned,
    V: Into<Verdict>,
{
    fn admitter(self) -> Admitter {
        admitter::<K>(Phase::Validating, WRITES, move |asked, stores| {
            Ok(self(review(asked, stores)?).into().into())
        })
    }
}

impl<F, K, V> Validator<Deletion<K>> for F
where
    F: Fn(Deletion<K>) -> V + Send + Sync + 'static,
    K: Resource<DynamicType = ()> + DeserializeOwned,
    V: Into<Verdict>,
{
    fn admitter(self) -> Admitter {
        admitter::<K>(Phase::Validating, &[Operation::Delete], move |asked, stores| {
            let old = typed("stored object", asked.old_object)?;
            Ok(self(Deletion { old, request: asked.request(stores) }).into().into())
        })
    }
}

impl<F, K, V> Mutator<(K,)> for F
where
    F: Fn(&mut K) -> V + Send + Sync + 'static,
    K: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
    V: Into<Verdict>,
{
    fn admitter(self) -> Admitter {
        admitter::<K>(Phase::Mutating, WRITES, move |asked, _| {
            let mut object: K = typed("object", asked.object)?;
            let before = encoded(&object)?;
            mutation(asked, self(&mut object).into(), &before, &object)
        })
    }
}

impl<F, K, V> Mutator<Review<K>> for F
where
    F: Fn(&mut Review<K>) -> V + Send + Sync + 'static,
    K: Resource<DynamicType = ()> + DeserializeOwned + Serialize,
    V: Into<Verdict>,
{
    fn admitter(self) -> Admitter {
        admitter::<K>(Phase::Mutating, WRITES, move |asked, stores| {
            let mut review = review(asked, stores)?;
            let before = encoded(&review.new)?;
            mutation(asked, self(&mut review).into(), &before, &review.new)
        })
    }
}

impl<F: Validator<Shape>, Shape> Validator<Hook<Shape>> for Hook<F> {
    fn admitter(self) -> Admitter {
        Admitter { options: self.options, ..self.handler.admitter() }
    }
}

impl<F: Mutator<Shape>, Shape> Mutator<Hook<Shape>> for Hook<F> {
    fn admitter(self) -> Admitter {
        Admitter { options: self.options, ..self.handler.admitter() }
    }
}

fn admitter<K: Resource<DynamicType = ()>>(
    phase: Phase,
    handles: &'static [Operation],
    handler: impl Fn(&Asked<'_>, &Arc<Stores>) -> Result<Outcome, Verdict> + Send + Sync + 'static,
) -> Admitter {
    let (resource, options) = (ApiResource::erase::<K>(&()), Default::default());
    Admitter { phase, resource, options, handles, handler: Box::new(handler) }
}

fn review<K>(asked: &Asked<'_>, stores: &Arc<Stores>) -> Result<Review<K>, Verdict>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let new = typed("object", asked.object)?;
    // One that can't be read must be open to mending.
    let old = typed("stored object", asked.old_object)
        .ok()
        .filter(|_| asked.operation == Operation::Update);
    Ok(Review { new, old, request: asked.request(stores) })
}

fn typed<K>(what: &str, object: Option<&RawValue>) -> Result<K, Verdict>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let object =
        object.ok_or_else(|| Verdict::failure(400, format!("the review has no {what}")))?;
    let json = trim_managed_fields(object.get().as_bytes());
    decode(&String::from_utf8_lossy(&json)).map_err(|why| {
        Verdict::failure(
            400,
            format!("cannot read the {what}: {}", why_unconverted(&json).unwrap_or(why)),
        )
    })
}

fn why_unconverted(json: &[u8]) -> Option<String> {
    let object: PartialObjectMeta = serde_json::from_slice(json).ok()?;
    let original: Value =
        serde_json::from_str(object.metadata.annotations?.get(UNCONVERTED)?).ok()?;
    Some(original["why"].as_str()?.into())
}

fn mutation(
    asked: &Asked<'_>,
    verdict: Verdict,
    before: &Value,
    after: &impl Serialize,
) -> Result<Outcome, Verdict> {
    let after = encoded(after)?;
    if !verdict.is_allowed() || after == *before {
        return Ok(verdict.into());
    }
    let sent = serde_json::from_slice(&trim_managed_fields(
        asked.object.map_or("", RawValue::get).as_bytes(),
    ))
    .map_err(|error| Verdict::failure(400, format!("cannot read the object: {error}")))?;
    Ok(Outcome { verdict, patch: patch(&sent, before, &after) })
}

fn encoded(object: &impl Serialize) -> Result<Value, Verdict> {
    serde_json::to_value(object)
        .map_err(|error| Verdict::failure(500, format!("cannot write the object: {error}")))
}
