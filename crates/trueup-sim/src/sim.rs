//! Declaring a simulated test.

use std::{fmt, time::Duration};

use futures::FutureExt;
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Client;
use serde::Serialize;
use serde_json::json;
use trueup::{Controller, Settings};
use trueup_judge::plain_line;

use crate::{
    declare::{Check, Claim, Fault, Step, Test, World, apply, program},
    pass::{Pass, pass},
    search::{Failure, Summary, search},
    stand_ins::StandIn,
};

/// An operator, what is done to its cluster, and what must hold.
///
/// Every closure runs afresh in each run, and runs go on side by side. So keep a closure's state
/// inside it, and not in a `static` or a captured `Arc`.
#[must_use]
pub struct Sim(Test);

impl Sim {
    /// The faults that the simulator injects.
    pub const FAULTS: &[Fault] = crate::declare::FAULTS;

    /// Tests the controller that `make` returns. It is called at each start of the operator, so
    /// whatever it makes is lost in a crash.
    pub fn new(make: impl Fn() -> Controller + Send + Sync + 'static) -> Self {
        Self(Test::default()).controller(make)
    }

    /// Tests whatever takes a client, such as a kube-runtime `Controller`. `run` is called at each
    /// start of the operator, and its future is meant never to end.
    pub fn kube<Fut>(run: impl Fn(Client) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output: fmt::Debug> + Send + 'static,
    {
        let ended = |output| Err::<(), _>(format!("it returned {output:?}"));
        Self(Test {
            program: Some(program(move |client| run(client).map(ended))),
            ..Test::default()
        })
    }

    /// Adds a controller to the same operator.
    pub fn controller(mut self, make: impl Fn() -> Controller + Send + Sync + 'static) -> Self {
        self.0.controllers.push(Box::new(move || Some(make())));
        self
    }

    /// Sets the manager's settings. With leader election there are two replicas. No port is opened.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.0.settings = settings;
        self
    }

    /// Grants these rules in all namespaces, beyond what the controllers declare. An operator given
    /// to [`kube`](Self::kube) may do anything until this is called.
    pub fn rights(mut self, rules: impl IntoIterator<Item = PolicyRule>) -> Self {
        self.0.rules.get_or_insert_default().extend(rules);
        self
    }

    /// Serves a CRD from the start.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.0.crds.push(crd);
        self
    }

    /// Has the server call these handlers directly, on each write, whether or not the operator is up.
    /// A converted kind is served in all its versions, and stored as the manifests would have it.
    /// Needs the feature `webhooks`.
    #[cfg(feature = "webhooks")]
    pub fn webhooks(mut self, webhooks: trueup_webhook::Webhooks) -> Self {
        self.0.webhooks = Some(std::sync::Arc::new(webhooks));
        self
    }

    /// Has an object there before the operator starts, as [`apply`] would make it. One with a
    /// `deletionTimestamp` is then deleted, so that its finalizers hold it.
    pub fn given(mut self, object: impl Serialize) -> Self {
        let object = json!(object);
        self.0.steps[0].0.extend(apply(&object).0);
        if crate::json::is_terminating(&object) {
            self.0.steps[0].0.extend(crate::declare::delete(&object).0);
        }
        self
    }

    /// Does something once the cluster has come to rest.
    pub fn step(mut self, step: Step) -> Self {
        self.0.steps.push(step);
        self
    }

    /// Runs another party beside the operator, such as the controller of a kind that it makes. An
    /// actor suffers no faults and has every right. Its error fails the test.
    pub fn actor<Fut, T, E>(
        mut self,
        name: &str,
        run: impl Fn(Client) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.0.actors.push((name.into(), program(run)));
        self
    }

    /// Switches a stand-in off, so that its objects stay as they are, or as an actor makes them.
    pub fn without(mut self, stand_in: StandIn) -> Self {
        self.0.switched_off.get_or_insert_default().push(stand_in);
        self
    }

    /// Requires something of every state: after each write, each call of an [`Outside`](crate::Outside)
    /// service and each round of the stand-ins.
    pub fn always(
        mut self,
        name: &str,
        holds: impl Fn(&World<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.always.push((None, Claim { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// As [`always`](Self::always), only from the last step declared so far until the rest that follows
    /// it. No [`Fault::Hurry`] brings that step forward, since it counts on what the one before has done.
    pub fn during(
        mut self,
        name: &str,
        holds: impl Fn(&World<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        let step = self.0.steps.len() - 1;
        self.0.always.push((Some(step), Claim { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// Requires something of the rest that follows the last step declared so far.
    pub fn eventually(
        mut self,
        name: &str,
        holds: impl Fn(&World<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0
            .eventually
            .push((self.0.steps.len() - 1, Claim { name: name.into(), holds: Box::new(holds) }));
        self
    }

    /// Chooses the faults. The default is all of [`FAULTS`](Self::FAULTS).
    ///
    /// # Panics
    ///
    /// If one is not among those. An upheaval is a step here: see [`upheave`](crate::upheave).
    #[track_caller]
    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.0.faults = faults.into_iter().collect();
        for fault in &self.0.faults {
            assert!(Self::FAULTS.contains(fault), "only `trueup race` injects the fault {fault}");
        }
        self
    }

    /// Leaves one fault out.
    pub fn without_fault(mut self, fault: Fault) -> Self {
        self.0.faults.retain(|other| *other != fault);
        self
    }

    /// Drops one of the checks.
    ///
    /// # Panics
    ///
    /// If no run could go on without it.
    #[track_caller]
    pub fn skip(mut self, check: Check) -> Self {
        assert!(check.is_optional(), "the check {check:?} can't be skipped");
        self.0.skipped.push(check);
        self
    }

    /// Lets end states differ at and below a path, in any kind, such as `status.attempts`.
    pub fn ignore(mut self, path: &str) -> Self {
        self.0.ignored.push(path.trim_start_matches('.').into());
        self
    }

    /// Sets how long nothing must change for the cluster to be at rest. It must be longer than any
    /// wait after which the operator changes something. The default is six minutes, of virtual time.
    ///
    /// # Panics
    ///
    /// If it is below 5 s or above 30 days.
    #[track_caller]
    pub fn quiet_period(mut self, period: Duration) -> Self {
        assert!(
            (5..=30 * 24 * 3600).contains(&period.as_secs()),
            "the quiet period must be between 5 s and 30 days"
        );
        self.0.quiet_period = period;
        self
    }

    /// Sets how many faulty runs there are. The default is 100, and `TRUEUP_SEEDS` overrides both.
    pub fn seeds(mut self, seeds: u64) -> Self {
        self.0.seeds = seeds;
        self
    }

    /// Makes a quiet run, and then one for each seed, on all cores.
    ///
    /// # Panics
    ///
    /// With the story of the lowest seed that fails.
    #[track_caller]
    pub fn run(self) {
        if let Err(failure) = self.try_run() {
            panic!("\n{failure}");
        }
    }

    /// As [`run`](Self::run), and returns the failure.
    pub fn try_run(self) -> Result<Summary, Failure> {
        search(self.0)
    }

    /// Adds `root` to the given objects, and makes one pass over it with no fault. Nothing else
    /// runs: no second pass, no stand-in and no actor.
    ///
    /// # Panics
    ///
    /// If the pass panics or oversteps its rights, or if there is none.
    #[track_caller]
    pub fn pass(self, root: impl Serialize) -> Pass {
        let root = json!(root);
        match pass(self.given(&root).0, &root) {
            Ok(pass) => pass,
            Err(why) => panic!("{}", plain_line(&why)),
        }
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim")
            .field("steps", &self.0.steps)
            .field("seeds", &self.0.seeds)
            .finish_non_exhaustive()
    }
}
