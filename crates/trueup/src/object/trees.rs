//! Decoding a pod into the `fieldsV1` trees of the one before it.
//!
//! Those trees are hundreds of small maps, and making and freeing them is half the cost of decoding
//! a pod. They differ little from one pod to the next, so a tally over many pods refills one set.

use std::{
    cell::RefCell,
    fmt,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::Pod;
use serde::{
    Deserializer,
    de::{DeserializeSeed, MapAccess, Visitor},
};
use serde_json::{Map, Value};
use trueup_protobuf::Metadata;

use super::{Cell, Raw, Text};
use crate::View;

thread_local! {
    static LAST: RefCell<Last> = RefCell::default();
}

/// The last pod that a thread decoded.
#[derive(Default)]
struct Last {
    pod: Weak<Pod>,
    /// The JSON of each of its trees.
    texts: Vec<Vec<u8>>,
    /// Those trees, once it has been recycled.
    trees: Vec<Value>,
}

/// `None` for JSON, and for anything unusual. It is generic so that no pod's decoder is compiled
/// into a program that reads none.
pub fn decode_pod<V: View>(raw: &Raw<&[u8]>) -> Option<Cell> {
    let (schema, mut hollow) = (raw.schema?, raw.bytes.to_vec());
    let metadata = Metadata::of(raw.bytes)?;
    let trees: Vec<&[u8]> =
        metadata.managers().map(|entry| Some(entry?.1)).collect::<Option<_>>()?;
    for tree in &trees {
        let start = raw.bytes.element_offset(tree.first()?)?;
        let (braces, rest) = hollow[start..][..tree.len()].split_first_chunk_mut()?;
        *braces = *b"{}";
        rest.fill(b' ');
    }
    let pod: Cell = Arc::new(schema.decode::<V>(&hollow).ok()?);
    let (mut pod, Last { mut texts, trees: spare, .. }) =
        (pod.downcast::<Pod>().ok()?, LAST.take());
    let (entries, mut spare) =
        (Arc::get_mut(&mut pod)?.metadata.managed_fields.iter_mut().flatten(), spare.into_iter());
    texts.resize_with(trees.len(), Vec::new);
    for ((entry, json), text) in entries.zip(trees).zip(&mut texts) {
        let tree = &mut entry.fields_v1.as_mut()?.0;
        *tree = spare.next().unwrap_or_default();
        if tree.is_null() || text != json {
            Refill(tree).deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()?;
            json.clone_into(text);
        }
    }
    LAST.set(Last { pod: Arc::downgrade(&pod), texts, trees: Vec::new() });
    Some(pod)
}

/// Keeps the trees of a view for the next, if it is this thread's last pod and nobody else holds it.
pub fn recycle(view: Cell) {
    LAST.with_borrow_mut(|last| {
        let pod = view.downcast::<Pod>().ok().filter(|pod| Arc::as_ptr(pod) == last.pod.as_ptr());
        if let Some(pod) = pod.and_then(Arc::into_inner) {
            let entries = pod.metadata.managed_fields.into_iter().flatten();
            last.trees.extend(entries.filter_map(|entry| Some(entry.fields_v1?.0)));
        }
    });
}

/// Makes a value equal to a tree of maps, keeping the nodes that already are.
struct Refill<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for Refill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, tree: D) -> Result<(), D::Error> {
        tree.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Refill<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tree of fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut steps: A) -> Result<(), A::Error> {
        let Value::Object(map) = self.0 else {
            *self.0 = Map::new().into();
            return self.visit_map(steps);
        };
        let (mut step, mut kept) = (steps.next_key::<Text>()?, 0);
        for (old, branch) in map.iter_mut() {
            if step.as_ref().is_none_or(|Text(step)| step != old) {
                break;
            }
            steps.next_value_seed(Refill(branch))?;
            (step, kept) = (steps.next_key()?, kept + 1);
        }
        if kept < map.len() {
            let mut positions = 0..;
            map.retain(|_, _| positions.next() < Some(kept));
        }
        while let Some(Text(new)) = step {
            steps.next_value_seed(Refill(map.entry(new).or_insert(Value::Null)))?;
            step = steps.next_key()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its steps come in any order, and some twice.
    fn tree(random: &mut fastrand::Rng, depth: usize) -> String {
        let steps = (0..random.usize(..=depth)).map(|_| {
            let step = random.choice([".", "f:a", "f:b", r#"k:{\"ip\":\"1\"}"#]).unwrap();
            format!("\"{step}\":{}", tree(random, depth - 1))
        });
        format!("{{{}}}", Vec::from_iter(steps).join(","))
    }

    #[test]
    fn nothing_of_an_earlier_tree_is_left_in_a_refilled_one() {
        let (mut random, mut value) = (fastrand::Rng::with_seed(0), Value::Null);
        for _ in 0..2_000 {
            let json = tree(&mut random, 4);
            Refill(&mut value).deserialize(&mut serde_json::Deserializer::from_str(&json)).unwrap();
            assert_eq!(value, serde_json::from_str::<Value>(&json).unwrap(), "{json}");
        }
    }
}
