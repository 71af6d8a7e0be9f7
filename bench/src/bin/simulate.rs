//! Times the simulator on the tutorial's controller, with the test that the manual shows.

use std::time::Instant;

use clap::Parser;

#[expect(dead_code, reason = "the simulation is the program's main")]
mod website {
    use trueup_sim::{Sim, apply, delete};

    include!("../../../examples/website.rs");

    pub fn test() -> Sim {
        let blog = |replicas| Website::new("blog", WebsiteSpec { image: "nginx".into(), replicas });
        Sim::new(controller)
            .crd(Website::crd())
            .step(apply(blog(3)))
            .step(apply(blog(1)))
            .step(delete(blog(1)))
            .always("at most three pods", |world| world.live::<Pod>().len() <= 3)
    }
}

#[derive(Parser)]
struct Options {
    /// Seeds in each round.
    #[arg(long, default_value_t = 1_000)]
    seeds: u64,
    /// How often they are run.
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

fn main() -> anyhow::Result<()> {
    let Options { seeds, rounds } = Options::parse();
    for _ in 0..rounds {
        let began = Instant::now();
        let summary = website::test().seeds(seeds).try_run()?;
        let (seconds, faults) =
            (began.elapsed().as_secs_f64(), summary.faults.values().sum::<u64>());
        println!("{} seeds with {faults} faults in {seconds:.2} s", summary.seeds);
    }
    Ok(())
}
