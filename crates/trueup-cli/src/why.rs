//! `trueup why`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use comfy_table::Table;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use trueup::why::{Pass, Report};

use crate::terminal::{self, BOLD, printable};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trueup why podset/web\n  \
    kubectl -n trueup-system port-forward POD 8080 &  trueup why app/shop -n prod -o json")]
pub struct Args {
    /// The reconciled object
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: every namespace that has the name]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The operator's metrics address
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    address: String,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table", value_parser = ["table", "json"])]
    output: String,
}

pub async fn run(args: Args) -> Result<()> {
    let reports = ask(&args).await?;
    let within = args
        .namespace
        .as_ref()
        .map(|namespace| format!(" in namespace {namespace}"))
        .unwrap_or_default();
    ensure!(!reports.is_empty(), "the operator knows no {}{within}", args.object);
    let text = match args.output.as_str() {
        "json" => serde_json::to_string_pretty(&reports)? + "\n",
        _ => reports.iter().map(render).collect::<Vec<_>>().join("\n"),
    };
    Ok(terminal::print(&text)?)
}

async fn ask(args: &Args) -> Result<Vec<Report>> {
    let Some((kind, name)) =
        args.object.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
    else {
        bail!("expected KIND/NAME, such as podset/web, and not {:?}", args.object);
    };
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("kind", kind), ("name", name)])
        .extend_pairs(args.namespace.iter().map(|namespace| ("namespace", namespace)))
        .finish();
    let address = args.address.trim_start_matches("http://").trim_end_matches('/');
    let address =
        address.strip_prefix(':').map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let uri = http::Uri::builder()
        .scheme("http")
        .authority(address.as_str())
        .path_and_query(format!("/why?{query}"))
        .build();
    let uri = uri.with_context(|| format!("{:?} is not a host and a port", args.address))?;
    let fetch = async {
        let response =
            Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>().get(uri).await?;
        anyhow::Ok((response.status(), response.into_body().collect().await?.to_bytes()))
    };
    let answer = tokio::time::timeout(Duration::from_secs(10), fetch)
        .await
        .context("no reply within 10 s")
        .flatten();
    let (status, body) = answer.with_context(|| {
        format!("cannot reach an operator's metrics port at {address}; see --address")
    })?;
    ensure!(
        status.is_success(),
        "{address} answered {status}: {}",
        String::from_utf8_lossy(&body[..body.len().min(512)]).trim()
    );
    serde_json::from_slice(&body)
        .with_context(|| format!("{address} doesn't answer as a trueup operator does"))
}

fn render(report: &Report) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header([
        "STARTED (UTC)",
        "TOOK",
        "CAUSES",
        "WRITES",
        "RESULT",
    ]);
    table.add_rows(report.passes.iter().map(row));
    let dependencies = match &report.depends_on[..] {
        [] => "  nothing: it is gone\n".to_owned(),
        reads => reads.iter().map(|read| format!("  {}\n", printable(read))).collect(),
    };
    format!(
        "{BOLD}{}{BOLD:#}, reconciled by {}\n\n{}\n\n{BOLD}Depends on{BOLD:#}\n{dependencies}\nEvents absorbed without waking it: {}\n",
        printable(&report.root),
        printable(&report.controller),
        table.trim_fmt(),
        report.absorbed_events,
    )
}

fn row(pass: &Pass) -> [String; 5] {
    let cell = |mut lines: Vec<String>, omitted: usize| {
        lines.extend((omitted > 0).then(|| format!("and {omitted} more")));
        if lines.is_empty() { "none".to_owned() } else { lines.join("\n") }
    };
    let cause =
        |cause: &trueup::why::Cause| printable(&cause.to_string()).replacen(": ", ":\n  ", 1);
    [
        pass.started.strftime("%H:%M:%S%.3f").to_string(),
        format!("{:.1} ms", pass.duration_seconds * 1e3),
        cell(pass.causes.iter().map(cause).collect(), pass.omitted_causes),
        cell(pass.writes.iter().map(|write| printable(write)).collect(), pass.omitted_writes),
        printable(&pass.result),
    ]
}
