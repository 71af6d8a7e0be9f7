//! One replica of the operator, which is started again whenever it ends.

use std::{
    future::{pending, poll_fn},
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{Instant, sleep};
use trueup::{Controller, Manager, ManagerError, rbac};

use super::{
    in_order::in_order,
    plan::LONGEST_DELAY,
    record::Role,
    stage::{PROCESS, Stage, Who},
};
use crate::{
    declare::{Check, Test},
    json::dice,
    network::{Shared, connect},
};

/// By then the dead process's requests have landed. No operator can fence those that land later.
const RESTART: Duration = LONGEST_DELAY.saturating_add(Duration::from_secs(1));
/// An operator that is woken this often in one instant will never let time pass.
const MOST_POLLS: u32 = 100_000;

pub async fn replica(stage: Shared<Stage>) {
    loop {
        let (test, process, killed) = {
            let mut stage = stage.lock();
            let process = stage.add_process(Who::Operator);
            (stage.test.clone(), process, stage.processes[process].killed.clone())
        };
        let life = AssertUnwindSafe(unless_spinning(
            &stage,
            PROCESS.scope(process, live(&stage, &test, process)),
        ))
        .catch_unwind();
        tokio::select! {
            biased;
            () = killed.notified() => {}
            ended = life => {
                let mut stage = stage.lock();
                stage.check_panics();
                let why = ended.ok().and_then(Result::err).map_or(String::new(), |why| format!(": {why}"));
                stage.note(Role::Write, "", format!("the operator ends{why}"));
                if stage.progress.struck.is_empty() {
                    stage.fail(Check::Panics, format!("the operator ends with no fault{why}"));
                }
                stage.kill(process);
            }
        }
        stage.lock().unrest.lasts(RESTART);
        sleep(RESTART).await;
        while stage.lock().is_resettling {
            stage.lock().unrest.lasts(RESTART);
            sleep(RESTART).await;
        }
        stage.lock().note(Role::Write, "", "the operator starts again".into());
    }
}

async fn live(stage: &Shared<Stage>, test: &Test, process: usize) -> Result<(), String> {
    let client = connect(stage, process);
    let controllers = Vec::from_iter(test.controllers.iter().filter_map(|make| make()));
    let program = test.program.as_ref().map(|program| program(in_order(client.clone())));
    let (clock, seed) = {
        let mut stage = stage.lock();
        if let Err(error) = declare(&mut stage, &controllers) {
            stage.fail(Check::Setup, error.to_string());
        }
        (
            stage.cluster.server.clock,
            dice(&["process"], &[stage.progress.plan.seed, process as u64]).u64(..),
        )
    };
    let manager = async {
        if controllers.is_empty() {
            return pending().await;
        }
        let manager =
            Manager::simulated(client, move || clock.now(), seed).settings(test.settings.clone());
        stage.lock().processes[process].probe = Some(manager.probe());
        let ended =
            controllers.into_iter().fold(manager, Manager::controller).run_until(pending()).await;
        if let Err(error @ ManagerError::Settings(_)) = &ended {
            stage.lock().fail(Check::Setup, error.to_string());
        }
        ended.map_err(|error| error.to_string())
    };
    tokio::select! {
        biased;
        ended = manager => ended,
        ended = program.unwrap_or_else(|| pending().boxed()) => ended,
    }
}

/// Takes the operator's rights from its declarations. A plain kube-rs program declares none, so it
/// is held to rights only if the test gives some.
fn declare(stage: &mut Stage, controllers: &[Controller]) -> Result<(), ManagerError> {
    let test = &stage.test;
    if stage.rights.is_none() && (test.program.is_none() || test.rules.is_some()) {
        let mut rules = rbac::rules(controllers, &test.settings)?;
        rules.cluster.extend(test.rules.iter().flatten().cloned());
        stage.rights = Some(Arc::new(rules));
    }
    stage.optional = controllers.iter().flat_map(Controller::optional_resources).collect();
    Ok(())
}

async fn unless_spinning<T>(stage: &Shared<Stage>, life: impl Future<Output = T>) -> T {
    let (mut life, mut instant, mut polls) = (pin!(life), Instant::now(), 0);
    poll_fn(|context| {
        polls =
            if std::mem::replace(&mut instant, Instant::now()) == instant { polls + 1 } else { 0 };
        if polls < MOST_POLLS {
            return life.as_mut().poll(context);
        }
        stage.lock().fail(Check::Quiet, "the operator runs without ever waiting");
        Poll::Pending
    })
    .await
}
