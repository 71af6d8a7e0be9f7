//! All that a run depends on besides the operator, and its file format.

use std::{path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trueup_judge::Secrets;

use super::{
    error::{Error, Result},
    fault::Injection,
    manifest::{Batch, Manifest, read_text},
    stored::StoredChange,
};

const FORMAT: u64 = 1;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// The manifests, settings and fault that led to a finding, for [`Race::replay`](super::Race::replay).
/// It doesn't name the operator, so reading one never runs anything.
#[derive(Clone, Debug)]
pub struct Schedule(pub(super) ScheduleFile);

/// A schedule's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ScheduleFile {
    format: u64,
    #[serde(rename = "aim")]
    pub injection: Option<Injection>,
    #[serde(flatten)]
    pub scenario: Scenario,
}

impl Schedule {
    /// Reads a file that holds [`to_json`](Self::to_json)'s text.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (text, file) = (read_text(path.as_ref())?, path.as_ref().display());
        let text = text.trim_start_matches('\u{feff}');
        let broken = |error: serde_json::Error| {
            Error::input(
                format_args!("{file}:{}", error.line()),
                format_args!("not a schedule: {error}"),
            )
        };
        match serde_json::from_str::<Value>(text).map_err(broken)?["format"].as_u64() {
            Some(FORMAT) => serde_json::from_str(text).map(Self).map_err(broken),
            Some(other) => Err(Error::input(
                &file,
                format_args!("has format {other}; this version reads {FORMAT}"),
            )),
            None => Err(Error::input(&file, "not a schedule: it has no format version")),
        }
    }

    /// The schedule as JSON, with a format version.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("a schedule has only strings for keys") + "\n"
    }

    pub(super) fn new(scenario: &Scenario, injection: Option<&Injection>) -> Self {
        Self(ScheduleFile {
            format: FORMAT,
            injection: injection.cloned(),
            scenario: scenario.clone(),
        })
    }
}

/// What every run of one search has in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Scenario {
    #[serde(rename = "quietSeconds", with = "seconds")]
    pub quiet: Duration,
    #[serde(rename = "timeoutSeconds", with = "seconds")]
    pub timeout: Duration,
    pub nodes: bool,
    pub workload_controllers: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub controllers: Vec<String>,
    pub ignored: Vec<String>,
    pub setup: Vec<Batch>,
    pub steps: Vec<Batch>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            quiet: Duration::from_secs(1),
            timeout: Duration::from_secs(30),
            nodes: true,
            workload_controllers: false,
            controllers: Vec::new(),
            ignored: Vec::new(),
            setup: Vec::new(),
            steps: Vec::new(),
        }
    }
}

impl Scenario {
    /// The values of the Secrets in its manifests, and of those in `changes`.
    pub fn secrets(&self, changes: &[StoredChange]) -> Secrets {
        let manifests = self.manifests().map(|manifest| &manifest.object);
        Secrets::new(manifests, changes.iter().map(StoredChange::judged))
    }

    pub fn check(&self) -> Result<()> {
        if self.steps.is_empty() {
            return Err(Error::input("steps", "there must be at least one"));
        }
        if self.timeout.is_zero() || self.timeout > LONGEST_WAIT {
            return Err(Error::input("timeout", "must be above zero, and at most a day"));
        }
        if self.quiet.is_zero() || self.quiet > self.timeout {
            return Err(Error::input(
                "quiet period",
                format_args!("must be above zero, and at most the timeout of {:?}", self.timeout),
            ));
        }
        self.manifests().try_for_each(Manifest::check)
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.setup.iter().chain(&self.steps).flat_map(|manifests| &manifests.objects)
    }

    /// How long to wait in silence for something that the reference run did, such as a retry.
    pub fn patience(&self) -> Duration {
        self.quiet * 10
    }

    /// Heartbeats, logs and questions about rights aren't work.
    pub fn ignores(&self, group: &str, resource: &str) -> bool {
        matches!(
            (group, resource),
            ("" | "events.k8s.io", "events")
                | ("coordination.k8s.io" | "authentication.k8s.io" | "authorization.k8s.io", _)
                | (_, "kopfpeerings" | "clusterkopfpeerings")
        ) || self.ignored.iter().any(|name| is_name_of(name, group, resource))
    }

    /// A run's phases are the operator's start, and then each step.
    pub fn phase_name(&self, phase: usize) -> String {
        phase
            .checked_sub(1)
            .map_or("start-up".into(), |step| format!("step {phase} ({})", self.steps[step].name))
    }
}

/// A resource is named as `deployments` or as `deployments.apps`.
pub(super) fn is_name_of(name: &str, group: &str, plural: &str) -> bool {
    name == plural || name.split_once('.') == Some((plural, group))
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(duration.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(deserializer)?).map_err(Error::custom)
    }
}
