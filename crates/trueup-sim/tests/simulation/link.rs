//! The network between one process and the server, with its delays and losses.

use std::convert::Infallible;

use bytes::Bytes;
use futures::stream;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use kube::{Client, client::Body};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    checks::Sent,
    model::{Answer, Call, refusal},
    world::{Handle, Process, Watcher, up_to},
};

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Drop,
    LoseReply,
    SlowReply,
    CommitLate,
}

/// Adds a process to the world, and returns its number and its client.
pub fn connect(world: &Handle) -> (usize, Client) {
    let (world, mut state) = (world.clone(), world.lock());
    state.processes.push(Process::default());
    let process = state.processes.len() - 1;
    (
        process,
        Client::new(
            tower::service_fn(move |request| exchange(world.clone(), process, request)),
            "default",
        ),
    )
}

async fn exchange(
    world: Handle,
    process: usize,
    request: Request<Body>,
) -> Result<Reply, &'static str> {
    let (parts, body) = request.into_parts();
    let call = Call::parse(&Request::from_parts(parts, body.collect_bytes().await.unwrap()));
    let (weather, blocked) = {
        let world = world.lock();
        let Process { dead, lease_blocked, .. } = world.processes[process];
        (world.weather, dead || (lease_blocked && call.resource == "leases"))
    };
    if blocked {
        return std::future::pending().await;
    }
    let sent = world.lock().sending(process, &call);
    // Reads and renewals go wrong less often, or nothing would ever get done.
    let rarity = if call.method == Method::GET || call.resource == "leases" { 4 } else { 1 };
    let faults = [Fault::Drop, Fault::LoseReply, Fault::SlowReply, Fault::CommitLate];
    let fault = fastrand::choice(faults).filter(|_| {
        !call.resource.is_empty() && fastrand::u8(..100) < weather.fault_percent / rarity
    });
    world.lock().note(|| {
        format!("{process} sends {} {}/{} {fault:?}", call.method, call.resource, call.name)
    });

    if fault == Some(Fault::Drop) {
        sleep(up_to(weather.latency)).await;
        world.lock().replying(&sent, &call, None);
        return Err("connection reset");
    }
    if let Some(version) = call.watch_from() {
        sleep(up_to(weather.latency)).await;
        return Ok(watch(world, process, &call.resource, version));
    }
    // A task of its own: a request that has left arrives, whatever becomes of its sender.
    let late = fault == Some(Fault::CommitLate);
    let landing = tokio::spawn(land(world.clone(), sent.clone(), call.clone(), late));
    let answer = match fault {
        Some(Fault::CommitLate) => Some(refusal(504, "Timeout")),
        Some(Fault::LoseReply) => landing.await.ok().and(None),
        _ => landing.await.ok(),
    };
    sleep(up_to(if fault == Some(Fault::SlowReply) { weather.lateness } else { weather.latency }))
        .await;
    world.lock().replying(&sent, &call, answer.as_ref());
    let (code, body) = answer.ok_or("connection reset")?;
    Ok(Response::builder()
        .status(code)
        .body(Full::from(serde_json::to_vec(&body).unwrap()).boxed_unsync())
        .unwrap())
}

async fn land(world: Handle, sent: Sent, call: Call, late: bool) -> Answer {
    let weather = world.lock().weather;
    sleep(up_to(if late { weather.lateness } else { weather.latency })).await;
    let mut world = world.lock();
    let before = world.live_pods().len();
    let answer = world.server.handle(&call);
    let version = world.server.version;
    world.note(|| {
        format!(
            "  {} {}/{} of {} lands: {} at {version}",
            call.method, call.resource, call.name, sent.process, answer.0
        )
    });
    world.landed(&sent, &call, before, late);
    world.publish();
    answer
}

fn watch(world: Handle, process: usize, resource: &str, version: u64) -> Reply {
    let (sender, events) = mpsc::unbounded_channel();
    let open = {
        let mut world = world.lock();
        let (missed, open) = world.server.replay(resource, version);
        missed
            .into_iter()
            .for_each(|(version, line)| _ = sender.send((world.due(resource), version, line)));
        world.watchers.extend(open.then(|| Watcher { resource: resource.into(), events: sender }));
        open
    };
    let pods = resource == "pods";
    let frames = stream::unfold((events, world), move |(mut events, world)| async move {
        let (due, version, line): (Instant, u64, Bytes) = events.recv().await?;
        sleep_until(due).await;
        // A connection that is cut loses what was still on its way.
        if open && events.is_closed() {
            return None;
        }
        {
            let mut world = world.lock();
            world.check_store(process);
            world.note(|| format!("  event {version} reaches {process}"));
            if pods {
                world.processes[process].pods_seen = version;
            }
        }
        Some((Ok(Frame::data(line)), (events, world)))
    });
    Response::new(StreamBody::new(frames).boxed_unsync())
}
