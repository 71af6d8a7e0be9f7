//! All that is the same in every run of a test.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Client;
use serde_json::json;
use trueup::{Controller, Settings};

use super::{Check, Fault, Step, World};
use crate::{
    model::{Handlers, Server},
    stand_ins::StandIn,
};

/// Whatever takes a client. Its error is in words.
pub type Program = Arc<dyn Fn(Client) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub const FAULTS: &[Fault] = {
    use Fault::*;
    &[
        Lag,
        CutWatch,
        ShortPage,
        LostRequest,
        LostReply,
        SlowReply,
        LateCommit,
        Relist,
        Restart,
        LostLease,
        Nudge,
        Hurry,
    ]
};

pub struct Test {
    pub controllers: Vec<Box<dyn Fn() -> Option<Controller> + Send + Sync>>,
    /// A plain kube-rs operator, which shares a process with the controllers.
    pub program: Option<Program>,
    pub settings: Settings,
    /// Rights beyond those that the controllers declare.
    pub rules: Option<Vec<PolicyRule>>,
    pub crds: Vec<CustomResourceDefinition>,
    pub webhooks: Option<Arc<dyn Handlers>>,
    /// The first is done before the operator starts.
    pub steps: Vec<Step>,
    pub actors: Vec<(String, Program)>,
    /// With `None`, not even garbage is collected.
    pub switched_off: Option<Vec<StandIn>>,
    /// Each with the one step in which it is to hold, unless that is all.
    pub always: Vec<(Option<usize>, Claim)>,
    /// Each with the step after which it is to hold.
    pub eventually: Vec<(usize, Claim)>,
    pub faults: Vec<Fault>,
    pub skipped: Vec<Check>,
    /// The paths at which end states may differ.
    pub ignored: Vec<String>,
    pub quiet_period: Duration,
    pub seeds: u64,
}

pub struct Claim {
    pub name: String,
    pub holds: Box<dyn Fn(&World<'_>) -> bool + Send + Sync>,
}

impl Default for Test {
    fn default() -> Self {
        let mut settings = Settings::default();
        // Hours pass in a run, and renewing idle watches every minute would be most of its cost.
        settings.watch_timeout = Duration::from_secs(3600);
        Self {
            controllers: Vec::new(),
            program: None,
            settings,
            rules: None,
            crds: Vec::new(),
            webhooks: None,
            steps: vec![Step(Vec::new())],
            actors: Vec::new(),
            switched_off: Some(Vec::new()),
            always: Vec::new(),
            eventually: Vec::new(),
            faults: FAULTS.to_vec(),
            skipped: Vec::new(),
            ignored: Vec::new(),
            quiet_period: Duration::from_secs(6 * 60),
            seeds: 100,
        }
    }
}

impl Test {
    /// The server as each run finds it. Call it on the virtual clock.
    pub fn server(&self) -> Result<Server, String> {
        let mut crds = self.crds.clone();
        self.webhooks.iter().try_for_each(|webhooks| webhooks.install(&mut crds))?;
        Server::with_webhooks(
            &Vec::from_iter(crds.iter().map(|crd| json!(crd))),
            self.webhooks.clone(),
        )
    }

    pub fn checks(&self, check: Check) -> bool {
        !self.skipped.contains(&check)
    }
}

pub fn program<F, Fut, T, E>(run: F) -> Program
where
    F: Fn(Client) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    E: fmt::Display,
{
    Arc::new(move |client| {
        run(client).map(|ended| ended.map(drop).map_err(|error| format!("{error:#}"))).boxed()
    })
}
