//! The kit's own claims, on a real API server.

mod ledger;
mod nodes;
mod plane;
mod process;
mod requests;
mod support;
mod watches;
