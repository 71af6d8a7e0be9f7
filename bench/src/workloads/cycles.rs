//! A controller that has been stopped should leave nothing behind.

use anyhow::Result;
use trueup_testkit::ControlPlane;

use super::rounds::interleave;
use super::subject::{notes, until_notes};
use crate::contender::{self, Contender::Trueup};
use crate::options::Options;
use crate::results::Run;
use crate::running::Running;

/// Each before the cycles, after them, and the second over the first.
pub const HOLDINGS: [[&str; 3]; 3] = [
    ["Tasks before", "Tasks after", "Tasks (times)"],
    ["Descriptors before", "Descriptors after", "Descriptors (times)"],
    ["Memory before (KiB)", "Memory after (KiB)", "Memory (times)"],
];
const WALL: &str = "A cycle (ms)";

const WARM_UP: usize = 100;

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    run.work = format!(
        "{} starts and stops of a controller with a watch of its own, after {WARM_UP} to warm up",
        options.cycles
    );
    interleave(options, run, &[Trueup], async |_, measured| {
        let plane = ControlPlane::start().await?;
        let mut command = contender::subject(plane.kubeconfig(), "cycles")?;
        command.args([WARM_UP, options.cycles].map(|count| count.to_string()));
        let mut running = Running::start(&command, options)?;
        let rests = until_notes(&mut running, "rest", 2).await?;
        for (index, metrics) in HOLDINGS.into_iter().enumerate() {
            let [before, after] = [0, 1].map(|rest| rests[rest].numbers[index] as f64);
            for (metric, value) in metrics.into_iter().zip([before, after, after / before]) {
                measured.add(metric, value);
            }
        }
        let [begin, end] = ["begin", "end"].map(|word| notes(&running, word)[1].at);
        measured.add(WALL, (end - begin) * 1e3 / options.cycles as f64);
        Ok(())
    })
    .await
}
