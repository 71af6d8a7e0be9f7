//! Runs of the operator through the steps, each on a clean cluster.

mod built_ins;
mod cluster;
mod inject;
mod inventory;
mod observer;
mod play;
mod rewind;
mod settle;
mod state;
mod upheave;

use std::{collections::BTreeSet, time::Duration};

use self::play::Played;
pub(super) use self::{
    built_ins::CONTROLLERS,
    cluster::Cluster,
    state::{Purpose, Run},
};
use super::{operator::Operator, recording::Recording, scenario::Scenario, webhooks::Webhooks};
use crate::Result;

/// The least that a run with no fault waits for more work, once the operator seems to have finished.
const LINGER: Duration = Duration::from_secs(6);

pub(super) struct Runner {
    operator: Operator,
    scenario: Scenario,
    webhooks: Webhooks,
    /// The controllers that the reference run turned out to need.
    built_ins: BTreeSet<&'static str>,
    lingers_longer: bool,
    /// As the last run left it, if that run ended well.
    used: Option<Cluster>,
}

impl Runner {
    pub fn new(operator: Operator, mut scenario: Scenario) -> Result<Self> {
        let webhooks = Webhooks::serve(&mut scenario, operator.takes_webhook_port())?;
        Ok(Self {
            operator,
            scenario,
            webhooks,
            built_ins: BTreeSet::new(),
            lingers_longer: false,
            used: None,
        })
    }

    pub fn built_ins(&self) -> impl Iterator<Item = &str> {
        self.built_ins.iter().copied()
    }

    /// From now on, runs with no fault wait three times as long for more work.
    pub fn linger_longer(&mut self) {
        self.lingers_longer = true;
    }

    pub fn lingers_longer(&self) -> bool {
        self.lingers_longer
    }

    pub async fn run(&mut self, purpose: Purpose<'_>) -> Result<Recording> {
        let quiet = self.scenario.quiet;
        let periods = if matches!(purpose, Purpose::Control) { 10 } else { 3 };
        let linger = LINGER.max(quiet * periods) * if self.lingers_longer { 3 } else { 1 };
        loop {
            let mut cluster = self.clean_cluster().await?;
            cluster.set_up(&self.scenario).await?;
            let run =
                Run::new(&mut cluster, &self.scenario, &self.operator, &self.webhooks, purpose);
            match run.await?.play(&self.built_ins, linger).await? {
                Played::Through(recording) => {
                    self.used = Some(cluster);
                    return Ok(*recording);
                }
                Played::Lacking(controllers) => {
                    cluster.plane.start_controllers(&controllers).await?;
                    self.built_ins.extend(controllers);
                    self.used = Some(cluster);
                }
            }
        }
    }

    async fn clean_cluster(&mut self) -> Result<Cluster> {
        if let Some(mut cluster) = self.used.take()
            && cluster.clean().await
        {
            return Ok(cluster);
        }
        Cluster::start(&self.scenario, &self.built_ins).await
    }
}
