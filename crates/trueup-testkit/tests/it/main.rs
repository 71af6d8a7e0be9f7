//! The kit's own claims, on a real API server.

mod ledger;
mod manifests;
mod nodes;
mod plane;
mod process;
mod race;
mod requests;
mod secrets;
mod support;
mod watches;
