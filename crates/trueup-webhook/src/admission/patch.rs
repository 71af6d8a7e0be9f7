//! A mutation's JSON patch: what the handler changed in the typed object, done to the one that was sent.
//!
//! The typed object lacks fields that its type doesn't know, and has defaults that were never sent. No
//! operation names either sort, and none carries an unknown field's value.

use serde_json::{Map, Value, json};

use super::align::{agree, origins};

pub fn patch(sent: &Value, before: &Value, after: &Value) -> Vec<Value> {
    let mut patch = Patch(Vec::new());
    patch.value("", sent, before, after);
    patch.0
}

struct Patch(Vec<Value>);

impl Patch {
    fn value(&mut self, path: &str, sent: &Value, before: &Value, after: &Value) {
        match (sent, before, after) {
            _ if before == after => {}
            (Value::Object(sent), Value::Object(before), Value::Object(after)) => {
                self.object(path, sent, before, after)
            }
            (Value::Array(sent), Value::Array(before), Value::Array(after)) => {
                self.list(path, sent, before, after)
            }
            _ => self.0.push(json!({"op": "replace", "path": path, "value": after})),
        }
    }

    fn object(
        &mut self,
        path: &str,
        sent: &Map<String, Value>,
        before: &Map<String, Value>,
        after: &Map<String, Value>,
    ) {
        let removed = before.keys().filter(|key| !after.contains_key(*key));
        for key in after.keys().chain(removed).filter(|key| before.get(*key) != after.get(*key)) {
            let path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
            let old = before.get(key);
            // `None` is written as null, or left out.
            let new = after.get(key).filter(|new| !new.is_null() || old.is_none());
            match (sent.get(key), old, new) {
                (Some(_), _, None) => self.0.push(json!({"op": "remove", "path": path})),
                (None, _, None) => {}
                (Some(sent), Some(old), Some(new)) => self.value(&path, sent, old, new),
                // The type leaves a struct out while it is empty, and unknown fields don't count.
                (Some(Value::Object(sent)), None, Some(Value::Object(new))) => {
                    self.object(&path, sent, &Map::new(), new)
                }
                (_, _, Some(new)) => self.0.push(json!({"op": "add", "path": path, "value": new})),
            }
        }
    }

    fn list(&mut self, path: &str, sent: &[Value], before: &[Value], after: &[Value]) {
        // A type may sort a list, or drop its duplicates.
        let is_as_sent = |(sent, typed): (&Value, &Value)| match sent.is_object() {
            true => agree(sent, typed),
            false => sent == typed,
        };
        let places = match sent.len() == before.len() && sent.iter().zip(before).all(is_as_sent) {
            true => (0..sent.len()).map(Some).collect(),
            false => origins(sent, before),
        };
        // For each item of `after`, where it is in `sent` and in `before`.
        let sources = origins(before, after).into_iter().map(|from| Some((places[from?]?, from?)));
        let sources = Vec::from_iter(sources);

        // The items that stay and haven't been put in their place yet, last first.
        let mut waiting = Vec::from_iter(sources.iter().flatten().map(|(place, _)| *place));
        waiting.sort_unstable_by(|a, b| b.cmp(a));
        let find = |waiting: &[usize], place: usize| {
            waiting.binary_search_by(|other| place.cmp(other)).ok()
        };
        for place in (0..sent.len()).rev().filter(|place| find(&waiting, *place).is_none()) {
            self.0.push(json!({"op": "remove", "path": format!("{path}/{place}")}));
        }
        for (to, (source, new)) in sources.into_iter().zip(after).enumerate() {
            let here = format!("{path}/{to}");
            let Some((place, from)) = source else {
                self.0.push(json!({"op": "add", "path": here, "value": new}));
                continue;
            };
            let index = find(&waiting, place).expect("each item has one origin");
            waiting.remove(index);
            let ahead = waiting.len() - index;
            if ahead > 0 {
                self.0.push(
                    json!({"op": "move", "from": format!("{path}/{}", to + ahead), "path": here}),
                );
            }
            self.value(&here, &sent[place], &before[from], new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As a type that doesn't know the field `x` sees it.
    fn typed(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(key, _)| *key != "x")
                .map(|(key, value)| (key, typed(value)))
                .collect(),
            Value::Array(items) => items.iter().map(typed).collect(),
            scalar => scalar.clone(),
        }
    }

    fn patched(sent: &Value, before: &Value, after: &Value) -> Value {
        let (patch, mut sent) = (Value::from(patch(sent, before, after)), sent.clone());
        json_patch::patch(&mut sent, &serde_json::from_value::<json_patch::Patch>(patch).unwrap())
            .unwrap();
        sent
    }

    /// A handler that makes `sent` look like `expected` to its type leaves exactly `expected`.
    #[track_caller]
    fn check(sent: Value, expected: Value) {
        assert_eq!(patched(&sent, &typed(&sent), &typed(&expected)), expected);
    }

    #[test]
    fn unknown_fields_follow_their_items_through_every_rearrangement() {
        let item = |n: usize, edit: usize| json!({"name": n, "image": edit, "x": n});
        let sent = Value::from_iter((0..3).map(|n| item(n, 0)));
        // Each digit is nothing, one of the three items, or a new one.
        for code in 0..5_usize.pow(4) {
            let digits = Vec::from_iter(
                (0..4).map(|place| code / 5_usize.pow(place) % 5).filter(|digit| *digit < 4),
            );
            if (0..3).all(|n| digits.iter().filter(|digit| **digit == n).count() <= 1) {
                let pick = |&n: &usize| {
                    if n == 3 { json!({"name": "new", "image": 9}) } else { item(n, n % 2) }
                };
                check(sent.clone(), digits.iter().map(pick).collect());
            }
        }
    }

    #[test]
    fn items_with_no_name_or_another_are_known_by_their_fields() {
        let sent = json!([{"key": "a", "s": 1, "x": 1}, {"key": "b", "s": 1, "x": 2}]);
        check(
            sent.clone(),
            json!([{"key": "c"}, {"key": "b", "s": 2, "x": 2}, {"key": "a", "s": 2, "x": 1}]),
        );
        check(
            sent,
            json!([{"key": "A", "s": 2, "x": 1}, {"key": "B", "s": 2, "x": 2}, {"key": "c"}]),
        );
        let sent = json!([{"name": "a", "image": "a", "pull": "Always", "x": 1}]);
        check(sent.clone(), json!([{"name": "b", "image": "a", "pull": "Always", "x": 1}]));
        check(sent, json!([{"name": "b", "image": "b", "pull": "Always"}]));
        check(
            json!([{"a": 1, "x": 1}, {"a": 1, "x": 2}]),
            json!([{"a": 2, "x": 1}, {"a": 1, "x": 2}]),
        );
    }

    #[test]
    fn items_that_are_all_renamed_or_share_a_name_keep_their_own_fields() {
        check(
            json!([{"name": "a", "image": "i", "x": 1}, {"name": "b", "image": "i", "x": 2}]),
            json!([{"name": "my-a", "image": "i", "x": 1}, {"name": "my-b", "image": "i", "x": 2}]),
        );
        check(
            json!([{"name": "v", "path": "/a", "x": 1}, {"name": "v", "path": "/b", "x": 2}]),
            json!([{"name": "v", "path": "/b", "readOnly": true, "x": 2}]),
        );
    }

    #[test]
    fn a_type_may_sort_items_that_have_no_name() {
        let sent = json!([{"key": "b", "x": 2}, {"key": "a", "x": 1}]);
        let (before, after) = (json!([{"key": "a"}, {"key": "b"}]), json!([{"key": "b"}]));
        assert_eq!(patched(&sent, &before, &after), json!([{"key": "b", "x": 2}]));
    }

    #[test]
    fn keys_are_escaped_and_only_what_changed_is_named() {
        check(
            json!({"a/b": {"~1": 1, "x": 1}, "gone": 1}),
            json!({"a/b": {"~1": 2, "x": 1}, "": [1]}),
        );
        let sent = json!({"time": "2020-01-01T00:00:00+00:00", "port": 1, "hollow": {"x": 1}});
        let before = json!({"time": "2020-01-01T00:00:00Z", "port": 1, "tls": {"on": false, "key": ""}, "extra": 0});
        let after = json!({"time": "2020-01-01T00:00:00Z", "port": null, "tls": {"on": true, "key": ""}, "extra": 0, "hollow": {"a": 1}});
        let expected =
            json!({"time": sent["time"], "tls": after["tls"], "hollow": {"a": 1, "x": 1}});
        assert_eq!(patched(&sent, &before, &after), expected);
    }

    #[test]
    fn a_type_may_sort_a_list_and_drop_its_duplicates() {
        assert_eq!(patched(&json!([3, 1, 3]), &json!([1, 3]), &json!([1, 2])), json!([1, 2]));
        assert_eq!(patched(&json!([3, 1]), &json!([1, 3]), &json!([3])), json!([3]));
        let (sent, before) =
            (json!([{"name": "b", "x": 1}, {"name": "a"}]), json!([{"name": "a"}, {"name": "b"}]));
        assert_eq!(
            patched(&sent, &before, &json!([{"name": "b"}])),
            json!([{"name": "b", "x": 1}])
        );
    }
}
