//! Keeping an object's `managedFields` from costing a hundred times their size.
//!
//! Whoever may write an object may write those too, and the server takes any tree. Decoded, each level
//! of one is a map of its own, for six bytes of JSON.

use std::borrow::Cow;

use super::{Raw, managers::managers};

/// No object of this size can be over its budget.
const HARMLESS: usize = 16 << 10;
/// What all trees may take when decoded: this, and so many times the object's size.
const BUDGET: (usize, usize) = (5 << 19, 4);
/// What a node takes, and what it takes besides if it has branches.
const NODE: [usize; 2] = [130, 640];
/// serde_json refuses an object that has over 128 levels.
const DEEPEST: usize = 120;
/// No object of this size can be too deep: a level takes five bytes or more.
const SHALLOW: usize = 5 * DEEPEST;
/// A tree that owns nothing.
const STUMP: &[u8] = br#"{".":{}}"#;

impl Raw<&[u8]> {
    /// The same object with its dearest trees cut down, if they are over the budget. It keeps its length.
    pub fn tamed(&self) -> Cow<'_, [u8]> {
        self.tamed_over(HARMLESS)
    }

    fn tamed_over(&self, harmless: usize) -> Cow<'_, [u8]> {
        let mut bytes = Cow::Borrowed(self.bytes);
        let entries =
            (bytes.len() > harmless).then(|| managers(self)).flatten().unwrap_or_default();
        let mut trees = Vec::from_iter(entries.iter().map(|entry| (cost(entry.json), entry.json)));
        trees.sort_unstable_by_key(|(cost, _)| *cost);
        let mut left = BUDGET.0 + BUDGET.1 * bytes.len();
        for (cost, tree) in trees {
            match (
                left.checked_sub(cost),
                tree.first().and_then(|first| self.bytes.element_offset(first)),
            ) {
                (Some(rest), _) => left = rest,
                (None, Some(start)) if tree.len() >= STUMP.len() => {
                    let (stump, rest) =
                        bytes.to_mut()[start..][..tree.len()].split_at_mut(STUMP.len());
                    stump.copy_from_slice(STUMP);
                    rest.fill(b' ');
                }
                (None, _) => {}
            }
        }
        bytes
    }
}

impl Raw {
    pub fn tame(self) -> Self {
        match self.borrowed().tamed() {
            Cow::Owned(bytes) => Self { bytes: bytes.into(), ..self },
            Cow::Borrowed(_) => self,
        }
    }
}

/// An object's JSON, with any `managedFields` tree emptied that would take many times the object's size
/// to decode. Whoever may write an object can plant such a tree, so call this before decoding a whole one.
/// Stores and webhooks do.
pub fn trim_managed_fields(json: &[u8]) -> Cow<'_, [u8]> {
    match (Raw { bytes: json, schema: None }).tamed_over(SHALLOW) {
        Cow::Owned(bytes) => bytes.into(),
        Cow::Borrowed(_) => json.into(),
    }
}

fn cost(tree: &[u8]) -> usize {
    let nodes = memchr::memchr_iter(b'{', tree);
    if nodes.clone().count() > DEEPEST && depth(tree) > DEEPEST {
        return usize::MAX;
    }
    nodes.map(|at| NODE[0] + if tree.get(at + 1) == Some(&b'"') { NODE[1] } else { 0 }).sum()
}

fn depth(json: &[u8]) -> usize {
    let (mut bytes, mut is_text, mut level, mut deepest) = (json.iter(), false, 0_usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_text = !is_text,
            b'{' if !is_text => (level, deepest) = (level + 1, deepest.max(level + 1)),
            b'}' if !is_text => level = level.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_small_tree_that_is_too_deep_to_decode_is_cut_down() {
        for (levels, is_kept) in [(100, true), (130, false)] {
            let tree = r#"{"f:\"}":"#.repeat(levels) + "{}" + &"}".repeat(levels);
            let object = format!(
                r#"{{"metadata":{{"managedFields":[{{"manager":"m","fieldsV1":{tree}}}]}},"spec":1}}"#
            );
            let object: Value =
                serde_json::from_slice(&trim_managed_fields(object.as_bytes())).unwrap();
            let tree = &object["metadata"]["managedFields"][0]["fieldsV1"];
            assert_eq!((*tree != json!({".": {}}), &object["spec"]), (is_kept, &json!(1)));
        }
    }
}
