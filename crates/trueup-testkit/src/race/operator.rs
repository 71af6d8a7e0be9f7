//! The operator under test.

use std::{env, ffi::OsString, fmt, fs, io, os::unix::fs::symlink, path::Path, process::Command};

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;

use super::webhooks::Webhooks;
use crate::{Access, Error, Process, Result, error::During};

const WEBHOOK_PORT: &str = "{webhook-port}";

/// How to start the operator. It is started afresh for each run, and for each restart.
pub struct Operator(Start);

enum Start {
    Command(Vec<OsString>),
    Task(Box<dyn Fn(Access) -> BoxFuture<'static, String> + Send + Sync>),
}

impl Operator {
    /// A program and its arguments, in which `{kubeconfig}` stands for the path of the kubeconfig.
    ///
    /// `KUBECONFIG` is set to that path too. So that a program which ignores it can't find the user's
    /// cluster, `HOME` is a folder of links to the real one, in which `.kube/config` is ours.
    ///
    /// `{webhook-certs}` stands for a folder with `tls.crt` and `tls.key`, which is also where
    /// controller-runtime looks by default. `{webhook-port}` stands for a free port, to which the
    /// webhooks' Services then lead.
    pub fn command(command: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self(Start::Command(command.into_iter().map(Into::into).collect()))
    }

    /// A future that runs the operator for ever. It is dropped to kill the operator, whose connections
    /// are cut at the same time.
    pub fn task<F>(start: impl Fn(Access) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: fmt::Debug> + Send + 'static,
    {
        Self(Start::Task(Box::new(move |access| {
            start(access).map(|output| format!("{output:?}")).boxed()
        })))
    }

    /// Whether it is told where to serve its webhooks.
    pub(super) fn takes_webhook_port(&self) -> bool {
        let names_it = |word: &OsString| word.to_string_lossy().contains(WEBHOOK_PORT);
        matches!(&self.0, Start::Command(words) if words.iter().any(names_it))
    }

    pub(super) fn start(&self, access: &Access, webhooks: &Webhooks) -> Result<Running> {
        match &self.0 {
            Start::Task(start) => {
                Ok(Running::Task(AbortOnDropHandle::new(tokio::spawn(start(access.clone())))))
            }
            Start::Command(words) => {
                let (program, arguments) =
                    words.split_first().ok_or_else(|| Error::input("command", "is empty"))?;
                let temporary = access.scratch.unique("tmp");
                let certificates =
                    webhooks.save(&temporary).during("save the operator's certificate")?;
                let fill = |argument: &str| {
                    argument
                        .replace("{kubeconfig}", &access.kubeconfig().to_string_lossy())
                        .replace("{webhook-certs}", &certificates.to_string_lossy())
                        .replace(
                            WEBHOOK_PORT,
                            &webhooks.chosen_port.unwrap_or_default().to_string(),
                        )
                };
                let mut command = Command::new(program);
                command.env("TMPDIR", temporary);
                command.args(arguments.iter().map(|argument| match argument.to_str() {
                    Some(argument) => fill(argument).into(),
                    None => argument.clone(),
                }));
                isolate(&mut command, access).during("make a home folder for the operator")?;
                Ok(Running::Process(Process::spawn_in(access.scratch.clone(), &command)?))
            }
        }
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Start::Command(words) => f.debug_tuple("Operator").field(words).finish(),
            Start::Task(_) => f.debug_tuple("Operator").finish_non_exhaustive(),
        }
    }
}

/// Dropping this kills the operator.
pub(super) enum Running {
    Process(Process),
    Task(AbortOnDropHandle<String>),
}

impl Running {
    /// How it ended, if it has.
    pub fn ended(&mut self) -> Option<String> {
        match self {
            Self::Process(process) => process.status().map(|status| status.to_string()),
            Self::Task(task) => {
                Some(task.now_or_never()?.unwrap_or_else(|panic| panic.to_string()))
            }
        }
    }

    pub fn output(&self) -> Option<String> {
        match self {
            Self::Process(process) => Some(process.tail()),
            Self::Task(_) => None,
        }
    }
}

/// Closes each road by which a client library finds a cluster, other than to the proxy.
fn isolate(command: &mut Command, access: &Access) -> io::Result<()> {
    command.env("KUBECONFIG", access.kubeconfig());
    for name in [
        "KUBERNETES_SERVICE_HOST",
        "KUBERNETES_SERVICE_PORT",
        "KUBERNETES_MASTER",
        "KUBE_RS_DEBUG_OVERRIDE_URL",
    ] {
        command.env_remove(name);
    }
    // kube refuses a list with an empty entry.
    let hosts = env::var("NO_PROXY").or_else(|_| env::var("no_proxy")).unwrap_or_default();
    let hosts = hosts.split(',').filter(|host| !host.trim().is_empty()).chain(["127.0.0.1"]);
    let direct = Vec::from_iter(hosts).join(",");
    command.envs(["NO_PROXY", "no_proxy"].map(|name| (name, &direct)));

    let home = access.scratch.unique("home");
    fs::create_dir_all(home.join(".kube"))?;
    fs::copy(access.kubeconfig(), home.join(".kube/config"))?;
    if let Some(real) = env::home_dir() {
        link_all_but_kube(&real, &home)?;
        // `cargo run` and `go run` would build everything again if these moved.
        for (name, folder) in
            [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("GOPATH", "go")]
        {
            if env::var_os(name).is_none() {
                command.env(name, real.join(folder));
            }
        }
    }
    command.env("HOME", home);
    Ok(())
}

fn link_all_but_kube(real: &Path, home: &Path) -> io::Result<()> {
    let entries = fs::read_dir(real).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name() != ".kube")
        .try_for_each(|entry| symlink(entry.path(), home.join(entry.file_name())))
}
