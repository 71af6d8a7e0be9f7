//! What a pod's mutation costs a webhook, and how long its caller waits.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::percentile::percentile;
use super::rounds::interleave;
use crate::contender::{self, Contender};
use crate::fleet::{App, Fleet};
use crate::options::Options;
use crate::replay::Replay;
use crate::results::Run;
use crate::running::{Endpoint, MIB, Running};

pub const CPU: &str = "CPU a request (µs)";
pub const P99: &str = "99th percentile (ms)";

const REQUESTS: usize = 5_000;
const WARM_UP: usize = 500;
const RATE: u32 = 200;
const CALLERS: usize = 8;
const PODS: usize = 70;

pub async fn run(options: &Options, run: &mut Run) -> Result<()> {
    let reviews = Vec::from_iter((0..PODS).map(review));
    let bodies = Vec::from_iter(reviews.iter().map(Value::to_string));
    let size = bodies.iter().map(String::len).sum::<usize>() / PODS;
    run.work = format!(
        "{REQUESTS} reviews of {size} bytes on average, {RATE} a second from {CALLERS} callers, over TLS"
    );
    let (folder, identity) =
        (tempfile::tempdir()?, rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
    std::fs::write(folder.path().join("tls.crt"), identity.cert.pem())?;
    std::fs::write(folder.path().join("tls.key"), identity.signing_key.serialize_pem())?;
    let server = Replay::start(Fleet::new(1000, 10).into()).await?;

    interleave(options, run, &[Contender::Trueup, Contender::Go], async |contender, measured| {
        let Endpoint(address) = Endpoint::free()?;
        let mut running = Running::start(
            &command(contender, server.kubeconfig(), address, folder.path())?,
            options,
        )?;
        running.until(async |_| Ok(tokio::net::TcpStream::connect(address).await.is_ok())).await?;
        let mut config = Config::new(format!("https://{address}").parse()?);
        config.root_cert = Some(vec![identity.cert.der().to_vec()]);
        let client = Client::try_from(config)?;

        call(&client, &bodies, WARM_UP).await?;
        let before = running.cpu()?;
        let calls = call(&client, &bodies, REQUESTS).await?;
        running.until_idle().await?;
        measured.add(CPU, (running.cpu()? - before) / REQUESTS as f64 * 1e6);
        let times = Vec::from_iter(calls.iter().map(|call| call.time.as_secs_f64() * 1e3));
        measured.add("Median (ms)", percentile(&times, 50));
        measured.add(P99, percentile(&times, 99));
        measured.add("Peak memory (MiB)", running.peak_memory()? / MIB);
        calls.iter().try_for_each(|call| check(&reviews[call.pod], &call.answer))
    })
    .await
}

struct Call {
    pod: usize,
    time: Duration,
    answer: String,
}

fn command(
    contender: Contender,
    kubeconfig: &Path,
    address: SocketAddr,
    certificates: &Path,
) -> Result<Command> {
    let mut command = match contender {
        Contender::Trueup => contender::subject(kubeconfig, "admission")?,
        peer => peer.command("admission", kubeconfig)?,
    };
    command.args(["--port", &address.port().to_string(), "--certificates"]).arg(certificates);
    Ok(command)
}

/// A call that starts late because the one before was slow counts that wait too.
async fn call(client: &Client, bodies: &[String], count: usize) -> Result<Vec<Call>> {
    let start = Instant::now();
    let callers = (0..CALLERS).map(async |caller| {
        let mut calls = Vec::new();
        for number in (caller..count).step_by(CALLERS) {
            let (pod, due) = (number % PODS, start + Duration::from_secs(number as u64) / RATE);
            let request =
                http::Request::post("/mutate--v1-pod").header("content-type", "application/json");
            let (request, late) = (request.body(bodies[pod].clone().into_bytes())?, due.elapsed());
            sleep_until(due).await;
            let sent = Instant::now();
            let answer = client.request_text(request).await?;
            calls.push(Call { pod, time: sent.elapsed() + late, answer });
        }
        anyhow::Ok(calls)
    });
    Ok(try_join_all(callers).await?.into_iter().flatten().collect())
}

/// The review of a pod's create.
fn review(app: usize) -> Value {
    let mut pod = App(app).pod(false, 0);
    pod["status"] = json!({});
    pod["metadata"]["managedFields"]
        .as_array_mut()
        .into_iter()
        .for_each(|managers| managers.truncate(1));
    pod["metadata"]["creationTimestamp"] = Value::Null;
    pod["metadata"]["managedFields"][0]["time"] = "2025-01-01T00:00:00Z".into();
    let request = json!({
        "uid": format!("review-{app}"), "operation": "CREATE", "namespace": pod["metadata"]["namespace"],
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller"},
        "object": pod, "oldObject": null, "dryRun": false,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

fn check(review: &Value, answer: &str) -> Result<()> {
    let (request, response) =
        (&review["request"], &serde_json::from_str::<Value>(answer)?["response"]);
    ensure!(
        response["allowed"] == true && response["uid"] == request["uid"],
        "it answered {answer}"
    );
    let patch: json_patch::Patch =
        serde_json::from_slice(&ByteString::deserialize(&response["patch"])?.0)?;
    let mut pod = request["object"].clone();
    json_patch::patch(&mut pod, &patch)?;
    let last = |list: &Value| {
        list.as_array().and_then(|list| list.last()).map(|last| last["name"].clone())
    };
    let containers = &pod["spec"]["containers"];
    let found = json!([
        pod["metadata"]["labels"]["injected"],
        last(&containers[0]["env"]),
        last(containers)
    ]);
    ensure!(found == json!(["true", "AGENT", "agent"]), "its patch gave {found}");
    Ok(())
}
