//! The work that contenders are given.

pub mod admission;
pub mod cold_start;
pub mod counting;
pub mod faults;
mod ordinary;
mod percentile;
pub mod replicas;
pub mod roots;
mod rounds;
pub mod scaling;
mod secrets;
mod sets;
pub mod shards;
pub mod standby;
mod walking;

use anyhow::Result;

use crate::options::{Options, Workload};
use crate::results::Run;

pub async fn run(workload: Workload, options: &Options) -> Result<Run> {
    let mut run = Run::new(workload);
    match workload {
        Workload::Ordinary => ordinary::run(options, &mut run).await,
        Workload::Secrets => secrets::among_others(options, &mut run).await,
        Workload::Tenants => secrets::in_many_namespaces(options, &mut run).await,
        Workload::Walking => walking::run(options, &mut run).await,
        Workload::Counting => counting::run(options, &mut run).await,
        Workload::ColdStart => cold_start::run(options, &mut run).await,
        Workload::Replicas => replicas::run(options, &mut run).await,
        Workload::Faults => faults::run(options, &mut run).await,
        Workload::Scaling => scaling::run(options, &mut run).await,
        Workload::Roots => roots::run(options, &mut run).await,
        Workload::Admission => admission::run(options, &mut run).await,
        Workload::Shards => shards::run(options, &mut run).await,
        Workload::Standby => standby::run(options, &mut run).await,
    }?;
    Ok(run)
}
