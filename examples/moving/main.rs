//! One kube-rs operator at each step of its move to trueup, as docs/migrating.md describes them.
//!
//! `moving 3` runs the third step, and `moving crd` prints the CRD.

pub mod app;
pub mod step0;
pub mod step1;
pub mod step2;
pub mod step3;
pub mod step4;

use kube::{Client, CustomResourceExt};
use trueup::Manager;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{}", serde_json::json!(app::Greeter::crd())),
        Some("0") => step0::run(Client::try_default().await?).await,
        Some("1") => step1::run(Manager::infer().await?).await?,
        Some("2") => step2::run(Manager::infer().await?).await?,
        Some("3") => step3::run(Manager::infer().await?).await?,
        Some("4") => step4::run(Manager::infer().await?).await?,
        _ => return Err("give a step from 0 to 4, or `crd`".into()),
    }
    Ok(())
}
