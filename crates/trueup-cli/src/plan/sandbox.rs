//! Keeping the operator from the network: the rest of the command runs in a network namespace of its own.

use std::{
    collections::BTreeSet,
    env,
    io::{self, BufWriter, IsTerminal, Write},
    net::UdpSocket,
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, ensure};

use super::{report::Verdict, source::Source};

/// Set for the process that is inside.
const INSIDE: &str = "TRUEUP_PLAN_SANDBOX";

/// The names that the operator has asked the sandbox's name server for, which knows none.
pub struct Outside(mpsc::Receiver<String>);

/// Whether the system allows a sandbox. If not, the user must agree to go on without.
pub fn is_available() -> Result<bool> {
    if unshare().arg("true").stderr(Stdio::null()).status().is_ok_and(|status| status.success()) {
        return Ok(true);
    }
    let (mut answer, risk) = (
        String::new(),
        "this system can't keep the operator from the network, so whatever it does there is real",
    );
    if io::stdin().is_terminal() {
        eprint!("Careful: {risk}. Go on? [y/N] ");
        io::stdin().read_line(&mut answer)?;
    }
    ensure!(
        ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
        "{risk}. To go on, give --allow-network"
    );
    Ok(false)
}

/// Runs this command again in the sandbox, and returns its exit status. The copy goes through a pipe.
pub fn run_again(source: &Source) -> Result<u8> {
    let mut command = unshare();
    command
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(INSIDE, "1")
        .stdin(Stdio::piped());
    // No proxy can be reached, and some clients would use one even for the local server.
    for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
        command.env_remove(name);
    }
    let mut inside = command.spawn().context("cannot start the sandbox")?;
    // It stays open, so that the sandbox ends when this process does.
    let mut pipe = BufWriter::new(inside.stdin.take().context("the sandbox has no input")?);
    _ = serde_json::to_writer(&mut pipe, source)
        .map_err(io::Error::from)
        .and_then(|()| writeln!(pipe))
        .and_then(|()| pipe.flush());
    let code = inside.wait()?.code().filter(|code| (0..=3).contains(code));
    Ok(code.map_or(Verdict::Unknown as u8, |code| code as u8))
}

/// The copy, if this is the process that is inside.
pub fn enter() -> Result<Option<(Source, Outside)>> {
    if env::var_os(INSIDE).is_none() {
        return Ok(None);
    }
    raise_loopback().context("cannot set up the sandbox's network")?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    thread::spawn(|| {
        _ = io::stdin().read_line(&mut String::new());
        std::process::exit(Verdict::Unknown as i32);
    });

    let (socket, (asked, hosts)) = (UdpSocket::bind("127.0.0.1:53")?, mpsc::channel());
    thread::spawn(move || deny_names(&socket, &asked));
    // Where mounts are forbidden, a lookup counts as a packet with no route.
    _ = resolve_locally();
    Ok(Some((serde_json::from_str(&line)?, Outside(hosts))))
}

impl Outside {
    /// What the operator has tried to reach, in words. The kernel counts what had no route.
    pub fn attempts(&self) -> Option<String> {
        let counters = std::fs::read_to_string("/proc/net/snmp").unwrap_or_default();
        let mut lines = counters.lines().map(|line| line.split(' '));
        let is_unrouted = lines.next().zip(lines.next()).is_some_and(|(names, counts)| {
            names.zip(counts).any(|(name, count)| name == "OutNoRoutes" && count != "0")
        });
        let mut hosts = Vec::from_iter(BTreeSet::from_iter(self.0.try_iter()));
        hosts.extend(is_unrouted.then(|| "an address that it connected to directly".into()));
        (!hosts.is_empty()).then(|| {
            format!(
                "what the operator would do with the network, where it tried to reach: {}",
                hosts.join(", ")
            )
        })
    }
}

/// Answers each DNS query with "no such name".
fn deny_names(socket: &UdpSocket, asked: &mpsc::Sender<String>) {
    let mut buffer = [0; 512];
    while let Ok((length, caller)) = socket.recv_from(&mut buffer) {
        let Some((header, question)) = buffer[..length].split_at_mut_checked(12) else { continue };
        (header[2], header[3]) = (header[2] | 0x80, 0x83);
        let mut rest = &*question;
        let labels = std::iter::from_fn(|| {
            let (length, label) = rest.split_first().filter(|(length, _)| **length > 0)?;
            let (label, after) = label.split_at_checked(usize::from(*length))?;
            rest = after;
            Some(String::from_utf8_lossy(label))
        });
        _ = asked.send(Vec::from_iter(labels).join("."));
        _ = socket.send_to(&buffer[..length], caller);
    }
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--net", "--mount", "--propagation=unchanged"]);
    command
}

/// As `ip link set lo up` does: one netlink message, RTM_NEWLINK for the first interface.
#[cfg(target_os = "linux")]
fn raise_loopback() -> io::Result<()> {
    use rustix::net::{AddressFamily, SendFlags, SocketType, send, socket};

    let (length, new_link, is_request, loopback, up) =
        (32_u32, 16_u16, 1_u16, 1_u32, 1_u32.to_ne_bytes());
    let header =
        [&length.to_ne_bytes()[..], &new_link.to_ne_bytes(), &is_request.to_ne_bytes(), &[0; 8]]
            .concat();
    let message = [&header[..], &[0; 4], &loopback.to_ne_bytes(), &up, &up].concat();
    Ok(send(socket(AddressFamily::NETLINK, SocketType::RAW, None)?, &message, SendFlags::empty())
        .map(drop)?)
}

/// Only the sandbox sees this mount.
#[cfg(target_os = "linux")]
fn resolve_locally() -> io::Result<()> {
    let mut settings = tempfile::NamedTempFile::new()?;
    writeln!(settings, "nameserver 127.0.0.1\nsearch .")?;
    Ok(rustix::mount::mount_bind(settings.path(), "/etc/resolv.conf")?)
}

#[cfg(not(target_os = "linux"))]
use raise_loopback as resolve_locally;

#[cfg(not(target_os = "linux"))]
fn raise_loopback() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
