//! A contender's process, seen from outside.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use trueup_testkit::Process;

use crate::options::Options;

pub const MIB: f64 = 1024.0 * 1024.0;

/// It is killed when dropped.
pub struct Running {
    pub process: Process,
    pub started: Instant,
    cap: Duration,
    memory_cap: f64,
}

impl Running {
    pub fn start(command: &Command, options: &Options) -> Result<Self> {
        Ok(Self {
            started: Instant::now(),
            process: Process::spawn(command)?,
            cap: Duration::from_secs(options.cap),
            memory_cap: options.memory_cap as f64 * 1024.0 * MIB,
        })
    }

    /// Seconds of CPU so far, user and system, in all threads.
    pub fn cpu(&self) -> Result<f64> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.process.id().cast_signed()))?;
        Ok(Duration::from(clock_gettime(clock)?).as_secs_f64())
    }

    /// Resident bytes now.
    pub fn memory(&self) -> Result<f64> {
        self.status_bytes("VmRSS:")
    }

    /// The kernel's high-water mark of resident bytes.
    pub fn peak_memory(&self) -> Result<f64> {
        self.status_bytes("VmHWM:")
    }

    pub fn sockets(&self) -> Result<f64> {
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.process.id()))?;
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as f64)
    }

    /// Waits until `holds`. False if the time cap or the memory cap comes first.
    pub async fn until(
        &mut self,
        mut holds: impl AsyncFnMut(&Self) -> Result<bool>,
    ) -> Result<bool> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.process.status() {
                bail!("the contender ended with {status}:\n{}", self.process.output());
            }
            if holds(self).await? {
                return Ok(true);
            }
            if start.elapsed() > self.cap || self.memory()? > self.memory_cap {
                return Ok(false);
            }
            // A quarter of a per cent of the time so far, so that looking costs little and blurs little.
            sleep(
                (start.elapsed() / 400).clamp(Duration::from_millis(2), Duration::from_millis(50)),
            )
            .await;
        }
    }

    /// Waits until it has used under a hundredth of a core for half a second, so that no work
    /// that it put off escapes the measurement or lands in the next one.
    pub async fn until_idle(&mut self) -> Result<bool> {
        self.until(async |running| {
            let before = running.cpu()?;
            sleep(Duration::from_millis(500)).await;
            Ok(running.cpu()? - before < 0.005)
        })
        .await
    }

    fn status_bytes(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kib =
            line.with_context(|| format!("the contender ended:\n{}", self.process.output()))?;
        Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }
}

/// A loopback port on which trueup serves its metrics or its probes.
#[derive(Clone, Copy)]
pub struct Endpoint(pub SocketAddr);

impl Endpoint {
    pub fn free() -> Result<Self> {
        Ok(Self(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?))
    }

    pub async fn is_ready(self) -> bool {
        self.get("/readyz").await.is_ok_and(|reply| reply.split(' ').nth(1) == Some("200"))
    }

    /// How many reconciles have ended, whatever their result.
    pub async fn reconciles(self) -> Result<f64> {
        self.sum("controller_runtime_reconcile_total{").await
    }

    /// The sum of the series that start with `prefix`.
    pub async fn sum(self, prefix: &str) -> Result<f64> {
        let metrics = self.get("/metrics").await?;
        let lines = metrics.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    async fn get(self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect(self.0).await?;
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.0).as_bytes())
            .await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        Ok(reply)
    }
}
