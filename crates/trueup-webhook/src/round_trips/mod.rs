//! Checking that conversions lose nothing.

mod generate;

use std::fmt;

use proptest::{
    prelude::Strategy,
    test_runner::{Config, RngAlgorithm, TestCaseError, TestError, TestRng, TestRunner},
};
use serde_json::{Value, json};

use crate::{
    Error, Version, Webhooks,
    conversion::{Conversion, Spoke, schema::drop_nulls},
};

/// A test of conversions. Needs the `round-trips` feature.
///
/// It generates objects from each version's schema, and converts each to every other version and back.
/// One must return as it was, though it may have gained annotations. The objects are the same in each run.
#[must_use]
pub struct RoundTrips<'a> {
    webhooks: &'a Webhooks,
    adjustments: Vec<Adjustment<'a>>,
    cases: u32,
}

type Adjustment<'a> = Box<dyn Fn(&mut Value) + 'a>;

impl Webhooks {
    /// A test that these conversions lose nothing. Needs the `round-trips` feature.
    pub fn round_trips(&self) -> RoundTrips<'_> {
        RoundTrips { webhooks: self, adjustments: Vec::new(), cases: 256 }
    }
}

impl<'a> RoundTrips<'a> {
    /// Edits each generated `K`, to uphold a rule that its schema doesn't state, or states in CEL.
    pub fn adjust<K: Version>(mut self, adjust: impl Fn(&mut K) + 'a) -> Self {
        self.adjustments.push(Box::new(move |object| {
            let is_ours =
                object["apiVersion"] == *K::api_version(&()) && object["kind"] == *K::kind(&());
            if let Some(mut typed) = K::deserialize(&*object).ok().filter(|_| is_ours) {
                adjust(&mut typed);
                *object = json!(typed);
            }
        }));
        self
    }

    /// Sets how many objects of each version are tried. The default is 256.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases: cases.max(1), ..self }
    }

    /// The error names the fields that changed, and shows the plainest object for which they do.
    pub fn run(self) -> Result<(), Error> {
        self.webhooks.check()?;
        if self.webhooks.conversions.is_empty() {
            return Err(Error::Invalid("no conversion is declared".into()));
        }
        for conversion in &self.webhooks.conversions {
            conversion.versions.iter().try_for_each(|from| self.run_from(conversion, from))?;
        }
        Ok(())
    }

    fn run_from(&self, conversion: &Conversion, from: &Spoke) -> Result<(), Error> {
        let objects = generate::values(&from.schema).prop_map(|mut object| {
            object["apiVersion"] = from.resource.api_version.as_str().into();
            object["kind"] = from.resource.kind.as_str().into();
            object["metadata"] = json!({"name": "sample", "uid": "1", "labels": {"a": "b"}, "annotations": {"c": "d"}});
            self.adjustments.iter().for_each(|adjust| adjust(&mut object));
            object
        });
        let config = Config { cases: self.cases, failure_persistence: None, ..Config::default() };
        let mut runner =
            TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let ran = runner.run(&objects, |object| {
            let mut object = (from.normalize)(&object)
                .map_err(|error| TestCaseError::reject(error.to_string()))?;
            drop_nulls(&from.schema, &mut object);
            conversion
                .versions
                .iter()
                .try_for_each(|by| round_trip(conversion, &object, from, by))
                .map_err(TestCaseError::fail)
        });
        ran.map_err(|error| {
            Error::RoundTrip(match error {
                TestError::Fail(why, object) => format!("{why}, for {object}"),
                TestError::Abort(why) => format!(
                    "too few objects that fit the schema of {} fit its type: {why}",
                    from.resource.api_version
                ),
            })
        })
    }
}

fn round_trip(
    conversion: &Conversion,
    object: &Value,
    from: &Spoke,
    by: &Spoke,
) -> Result<(), String> {
    let there = conversion.convert(object, &by.resource.api_version)?;
    let mut back = conversion.convert(&there, &from.resource.api_version)?;
    if let Some(annotations) =
        back.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
    {
        annotations.retain(|key, _| object["metadata"]["annotations"].get(key).is_some());
    }
    let mut changes = Vec::new();
    differences("", object, &back, &mut changes);
    let (kind, from, by) = (&from.resource.kind, &from.resource.version, &by.resource.version);
    changes
        .is_empty()
        .then_some(())
        .ok_or_else(|| format!("{kind} {from} changes by way of {by}: {}", changes.join(", ")))
}

fn differences(path: &str, was: &Value, is: &Value, found: &mut Vec<String>) {
    match (was, is) {
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                differences(&format!("{path}.{key}"), &was[key], &is[key], found);
            }
        }
        _ if was != is => {
            found.push(format!("{} was {was} and is {is}", path.trim_start_matches('.')))
        }
        _ => {}
    }
}

impl fmt::Debug for RoundTrips<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoundTrips").field("cases", &self.cases).finish_non_exhaustive()
    }
}
