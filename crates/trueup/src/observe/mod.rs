//! What a running manager says of itself: metrics, probes and `why`.

mod additions;
mod metrics;
#[cfg(target_os = "linux")]
mod process;
mod readiness;
mod serve;
mod why;

pub use self::{
    additions::Additions,
    serve::{Endpoints, Port, listen, serve},
};
