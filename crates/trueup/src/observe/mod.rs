//! What a running manager says of itself: metrics, probes and `why`.

mod metrics;
mod readiness;
mod serve;
mod why;

pub use self::serve::{Port, bind, serve};
