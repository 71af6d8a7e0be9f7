//! `trueup why`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use textwrap::{Options, WordSplitter};
use trueup::text::printable;
use trueup::why::{Cause, Pass, Report};

use crate::terminal::{self, BOLD};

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
    /// The member cluster that it is in [default: every cluster]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The operator's metrics address
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    address: String,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table", value_parser = ["table", "json"])]
    output: String,
}

pub async fn run(args: Args) -> Result<()> {
    let reports = ask(&args).await?;
    let scope = within("namespace", &args.namespace) + &within("cluster", &args.cluster);
    ensure!(!reports.is_empty(), "the operator knows no {}{scope}", args.object);
    let text = match args.output.as_str() {
        "json" => serde_json::to_string_pretty(&reports)? + "\n",
        _ => {
            let page = Page { width: terminal::width() };
            reports.iter().map(|report| page.report(report)).collect::<Vec<_>>().join("\n")
        }
    };
    Ok(terminal::print(&text)?)
}

fn within(sort: &str, name: &Option<String>) -> String {
    name.as_ref().map(|name| format!(" in {sort} {name}")).unwrap_or_default()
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
        .extend_pairs(args.cluster.iter().map(|cluster| ("cluster", cluster)))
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

/// Lays reports out so that no line is wider than `width`, and nothing is cut off.
struct Page {
    width: usize,
}

impl Page {
    fn report(&self, report: &Report) -> String {
        let root = format!("{}{}", report.root, within("cluster", &report.cluster));
        let title = self.line("", &format!("{root}, reconciled by {}", report.controller));
        let passes: String = report.passes.iter().map(|pass| self.pass(pass) + "\n").collect();
        let dependencies = match &report.depends_on[..] {
            [] => self.line("  ", "nothing: it is gone"),
            reads => reads.iter().map(|read| self.line("  ", read)).collect(),
        };
        let mut leftovers: String =
            report.leftovers.iter().map(|child| self.line("  ", child)).collect();
        if !leftovers.is_empty() {
            leftovers = format!("{BOLD}Leftovers{BOLD:#}\n{leftovers}\n");
        }
        let absorbed = format!("Events absorbed without waking it: {}", report.absorbed_events);
        format!(
            "{BOLD}{title}{BOLD:#}\n{passes}{leftovers}{BOLD}Depends on{BOLD:#}\n{dependencies}\n{}",
            self.line("", &absorbed)
        )
    }

    fn pass(&self, pass: &Pass) -> String {
        let more = |label, omitted: usize| {
            (omitted > 0).then(|| self.line(label, &format!("and {omitted} more")))
        };
        let (time, took) = (pass.started.strftime("%H:%M:%S%.3f"), pass.duration_seconds * 1e3);
        let mut text = self.line("", &format!("{time} UTC, took {took:.1} ms"));
        text.extend(pass.causes.iter().map(|cause| self.cause(cause)));
        text.extend(more("  cause   ", pass.omitted_causes));
        text.extend(pass.writes.iter().map(|write| self.line("  write   ", write)));
        text.extend(more("  write   ", pass.omitted_writes));
        text + &self.line("  result  ", &pass.result)
    }

    fn cause(&self, cause: &Cause) -> String {
        let mut event = cause.clone();
        let fields = std::mem::take(&mut event.fields);
        let mut text = self.line("  cause   ", &event.to_string());
        text.extend(fields.iter().map(|field| self.line("            ", field)));
        text
    }

    /// `text` after `label`, wrapped to stay clear of the label's column.
    fn line(&self, label: &str, text: &str) -> String {
        let indent = " ".repeat(label.len());
        let options = Options::new(self.width)
            .initial_indent(label)
            .subsequent_indent(&indent)
            .word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(&printable(text), options) + "\n"
    }
}
