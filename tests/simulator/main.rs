//! The simulator as its users meet it: on sound operators, on planted bugs, and on bad input.

mod checks;
mod children;
#[path = "../cut_short.rs"]
mod cut_short;
mod database;
#[path = "../estate.rs"]
mod estate;
mod kube_rs;
mod operators;
mod pass;
mod planted;
mod stand_ins;
mod upheavals;
mod webhooks;
