//! `trueup manifests`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use trueup::{Installation, Selector, ShardBy};

use crate::{
    run::{Controllers, LEASE},
    terminal,
};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  trueup manifests --image example.com/trueup:0.1.0 | kubectl apply -f -"
)]
pub struct Args {
    /// The image to run, as built from the Dockerfile
    #[arg(long, default_value = concat!("trueup:", env!("CARGO_PKG_VERSION")))]
    image: String,
    #[command(flatten)]
    controllers: Controllers,
    /// Watch only this namespace, under a Role; repeat for several [default: all, under a ClusterRole]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Watch only the namespaces with these labels, under a ClusterRole
    #[arg(long, value_name = "SELECTOR", conflicts_with = "namespaces")]
    namespace_selector: Option<Selector>,
    /// The namespace of the Deployment, its ServiceAccount and its Lease
    #[arg(long, value_name = "NAME", default_value = "trueup-system")]
    install_namespace: String,
    /// Have all replicas work at once, each on a share [default: one leader]
    #[arg(long, value_name = "UNIT")]
    shard_by: Option<ShardBy>,
    /// Write a Helm chart into this folder instead
    #[arg(long, value_name = "DIR", conflicts_with = "install_namespace")]
    chart: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let mut installation = Installation::new(LEASE);
    installation.image = args.image;
    installation.namespace = args.install_namespace;
    installation.namespaces = args.namespaces;
    installation.namespace_selector = args.namespace_selector;
    installation.shard_by = args.shard_by;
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
