//! What every run of one search has in common.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trueup_judge::{Secrets, Stored};

use super::ignore::Ignored;
use crate::{
    Error, Result,
    manifests::read::{Batch, Manifest},
};

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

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
    pub ignored: Ignored,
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
            ignored: Ignored::default(),
            setup: Vec::new(),
            steps: Vec::new(),
        }
    }
}

impl Scenario {
    /// The values of the Secrets in its manifests, and of those in `changes`.
    pub fn secrets(&self, changes: &[Stored]) -> Secrets {
        let manifests = self.manifests().map(|manifest| &manifest.object);
        Secrets::new(manifests, changes)
    }

    pub fn check(&self) -> Result<()> {
        if self.steps.is_empty() {
            return Err(Error::input("steps", "there must be at least one"));
        }
        self.check_times()?;
        self.ignored.check()?;
        self.manifests().try_for_each(Manifest::check)
    }

    pub fn check_times(&self) -> Result<()> {
        if self.timeout.is_zero() || self.timeout > LONGEST_WAIT {
            return Err(Error::input("timeout", "must be above zero, and at most a day"));
        }
        if self.quiet.is_zero() || self.quiet > self.timeout {
            return Err(Error::input(
                "quiet period",
                format_args!("must be above zero, and at most the timeout of {:?}", self.timeout),
            ));
        }
        Ok(())
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.setup.iter().chain(&self.steps).flat_map(|manifests| &manifests.objects)
    }

    pub fn manifests_mut(&mut self) -> impl Iterator<Item = &mut Manifest> {
        self.setup.iter_mut().chain(&mut self.steps).flat_map(|manifests| &mut manifests.objects)
    }

    /// A run's phases are the operator's start, and then each step.
    pub fn phase_name(&self, phase: usize) -> String {
        match self.step(phase) {
            None => "start-up".into(),
            Some(Batch { name, delete: true, .. }) => format!("step {phase} (deleting {name})"),
            Some(Batch { name, .. }) => format!("step {phase} ({name})"),
        }
    }

    pub fn step(&self, phase: usize) -> Option<&Batch> {
        self.steps.get(phase.checked_sub(1)?)
    }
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
