//! `trueup run`.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use trueup::{
    Controller, Manager,
    args::{LogArgs, ManagerArgs},
};
use trueup_controllers::CONTROLLERS;

pub const LEASE: &str = "trueup";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup run --controllers podset,app --namespace shop --leader-elect"
)]
pub struct Args {
    #[command(flatten)]
    controllers: Controllers,
    #[command(flatten)]
    manager: ManagerArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(clap::Args)]
pub struct Controllers {
    /// The controllers to run, separated by commas [default: all]
    #[arg(long = "controllers", value_name = "NAMES", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(CONTROLLERS.iter().map(|(name, _)| *name)))]
    pub names: Vec<String>,
}

impl Controllers {
    pub fn build(&self) -> Vec<Controller> {
        let chosen = |name: &str| {
            self.names.is_empty()
                || self.names.iter().any(|chosen| chosen.eq_ignore_ascii_case(name))
        };
        CONTROLLERS.iter().filter(|(name, _)| chosen(name)).map(|(_, make)| make()).collect()
    }
}

pub async fn run(args: Args) -> Result<()> {
    args.log.init();
    let manager = args.manager.manager(LEASE).await?;
    Ok(args.controllers.build().into_iter().fold(manager, Manager::controller).run().await?)
}
