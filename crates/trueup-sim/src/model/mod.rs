//! A model of the API server, with no IO. `tests/conformance` holds it to a real one.

mod binding;
mod call;
mod cel;
mod decode;
mod defaults;
mod delete;
mod handlers;
mod kinds;
mod list;
mod ownership;
mod quantity;
mod refusal;
mod route;
mod scale;
mod schema;
mod select;
mod state;
mod store;
mod strategic;
mod validate;
mod watch;
mod webhooks;
mod write;

pub(crate) use self::handlers::Handlers;
pub use self::{
    call::{APPLY, Call},
    delete::{FOREGROUND, ORPHAN},
    refusal::failure,
    route::{Answer, Unmodelled},
    state::{Clock, Reply, Server, converted},
    store::{Event, Store},
    watch::{Watch, expiry},
};
