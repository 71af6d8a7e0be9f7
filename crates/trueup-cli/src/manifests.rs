//! `trueup manifests`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use trueup::args::InstallArgs;

use crate::{
    run::{Controllers, LEASE},
    terminal,
};

const IMAGE: &str = concat!("trueup:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup manifests --image example.com/trueup:0.1.0 | kubectl apply -f -",
    mut_arg("image", |image| image.help("The image to run, as built from the Dockerfile").default_value(IMAGE))
)]
pub struct Args {
    #[command(flatten)]
    controllers: Controllers,
    #[command(flatten)]
    install: InstallArgs,
    /// Write a Helm chart into this folder instead
    #[arg(long, value_name = "DIR", conflicts_with = "install_namespace")]
    chart: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let mut installation = args.install.installation(LEASE);
    installation.crds = trueup_controllers::crds();
    installation.args.push("run".into());
    if let names @ [_, ..] = &args.controllers.names[..] {
        installation.args.push(format!("--controllers={}", names.join(",")));
    }
    let (controllers, version) = (args.controllers.build(), env!("CARGO_PKG_VERSION"));
    match args.chart {
        Some(folder) => {
            Ok(installation.write_chart(folder, version, |it| it.objects(&controllers))?)
        }
        None => Ok(terminal::print(&installation.yaml(&controllers)?)?),
    }
}

pub fn yaml(objects: impl IntoIterator<Item = impl Serialize>) -> Result<String> {
    objects
        .into_iter()
        .map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(&object)?)))
        .collect()
}
