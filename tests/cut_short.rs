//! The database example, which a root's annotation cuts short at any await, by any kind of exit.

use std::{
    cell::Cell,
    future::{pending, poll_fn},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use kube::ResourceExt;
use serde_json::{Value, json};
use trueup::{Action, Context, Controller, Error};

#[expect(dead_code, reason = "the test is the program's main")]
pub mod example {
    include!(concat!(env!("OUT_DIR"), "/database.rs"));
}

pub const EXITS: [&str; 6] = ["return", "conclude", "requeue", "error", "panic", "timeout"];

tokio::task_local! {
    /// How many more awaits the pass may get past.
    static LEFT: Cell<usize>;
}

async fn stop() {
    if LEFT.with(|left| left.replace(left.get().saturating_sub(1))) == 1 {
        pending().await
    }
}

/// With a `cut`, its passes end at that await, counted from 1.
pub fn orders(cut: Option<(usize, &str)>) -> Value {
    let cut = cut.map_or(String::new(), |(stop, exit)| format!("{stop} {exit}"));
    json!({
        "apiVersion": "example.com/v1", "kind": "Postgres",
        "metadata": {"name": "orders", "annotations": {"cut": cut}},
        "spec": {"image": "postgres:17", "replicas": 2, "storage": "1Gi", "host": "orders.example.com"},
    })
}

pub fn controller() -> Controller {
    example::declare(Controller::new(reconcile)).timeout(Duration::from_secs(20))
}

async fn reconcile(
    db: Arc<example::Postgres>,
    cx: Context<example::Postgres>,
) -> Result<Action, Error> {
    let (stop, exit) = db.annotations()["cut"].split_once(' ').unwrap_or(("99", ""));
    let run = async {
        let mut whole = pin!(example::reconcile(db.clone(), cx.clone()));
        poll_fn(|context| match whole.as_mut().poll(context) {
            Poll::Pending if LEFT.with(Cell::get) == 0 => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
    };
    match (LEFT.scope(Cell::new(stop.parse().unwrap()), run).await, exit) {
        (Some(outcome), _) => outcome,
        (_, "return") => Ok(Action::await_change()),
        (_, "conclude") => cx.conclude(Ok(Action::await_change()), json!({}), []).await,
        (_, "requeue") => Ok(Action::requeue(Duration::from_secs(60))),
        (_, "error") => Err(Error::transient("Cut", "as asked")),
        (_, "panic") => panic!("as asked"),
        _ => pending().await,
    }
}
