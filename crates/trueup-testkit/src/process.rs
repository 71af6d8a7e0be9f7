//! Child processes that can't outlive their parent.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Result, error::During, scratch::Scratch, wait::PATIENCE};

/// Leaves a guard in the new process group, then becomes the program. The guard kills the group when
/// its input ends, which is when we do. Standard output comes in as the scratch folder's lease, and
/// moves to descriptor 4; the log comes in as standard error.
const GUARD: &str = r#"exec 3<&0 4>&1 >&2 </dev/null
( (trap '' HUP INT TERM; read -r _ <&3; kill -s KILL 0) & )
exec "$@" 3<&-"#;

/// A program in a process group of its own, with its output in a file.
///
/// The whole group is killed when this is dropped, or when this process ends in any way, SIGKILL
/// included.
#[derive(Debug)]
pub struct Process {
    program: String,
    child: Child,
    log: PathBuf,
    killed: bool,
    _scratch: Arc<Scratch>,
}

impl Process {
    /// Starts `command`, of which the program, arguments, working folder and the variables that it
    /// sets or removes count.
    pub fn spawn(command: &Command) -> Result<Self> {
        Self::spawn_in(Arc::new(Scratch::new()?), command)
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written to standard output and standard error.
    pub fn output(&self) -> String {
        self.last_bytes(u64::MAX)
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Waits, for up to a minute, until it ends.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        match self.until("to end", || async { false }).await {
            Err(Error::Exited { status, .. }) => Ok(status),
            Err(error) => Err(error),
            Ok(()) => unreachable!("the condition never holds"),
        }
    }

    /// Asks it to stop, with SIGTERM.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Kills the whole group with SIGKILL, and returns once the program is gone.
    pub fn kill(&mut self) {
        // Only once: after that the group's id is free for a stranger to take.
        if !std::mem::replace(&mut self.killed, true) {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.wait();
        }
    }

    /// Stops it in its tracks, as a long pause of the machine would, until [`thaw`](Self::thaw).
    pub fn freeze(&mut self) {
        if self.signal(Signal::STOP) {
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = waitid(WaitId::Pid(self.pid()), stopped);
        }
    }

    /// Lets a frozen process go on.
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    pub(crate) fn spawn_in(scratch: Arc<Scratch>, command: &Command) -> Result<Self> {
        let path = Path::new(command.get_program());
        let program = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", GUARD, "sh"]).args(beyond_the_shell(command));
        shell.arg(path).args(command.get_args()).process_group(0);
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            shell.current_dir(dir);
        }
        let log = scratch.unique("log");
        let mut spawn = || {
            shell.stdin(Stdio::piped()).stdout(scratch.lease()?).stderr(File::create(&log)?).spawn()
        };
        let child = spawn().during(format_args!("start {program}"))?;
        Ok(Self { program, child, log, killed: false, _scratch: scratch })
    }

    /// Fails, with the end of the output, if the program has ended.
    pub(crate) fn check(&mut self) -> Result<()> {
        match self.status() {
            Some(status) => {
                Err(Error::Exited { program: self.program.clone(), status, output: self.tail() })
            }
            None => Ok(()),
        }
    }

    /// Polls `ready` for as long as the program lives.
    pub(crate) async fn until<F: Future<Output = bool>>(
        &mut self,
        what: &str,
        mut ready: impl FnMut() -> F,
    ) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            self.check()?;
            if timeout_at(Instant::now() + Duration::from_secs(5), ready()).await == Ok(true) {
                return Ok(());
            }
            sleep(Duration::from_millis(40)).await;
        }
        let what = format!("{} {what}", self.program);
        Err(Error::Timeout { what, waited: PATIENCE, last: format!("\n{}", self.tail()) })
    }

    pub(crate) async fn until_printed(&mut self, text: &str) -> Result<()> {
        let log = self.log.clone();
        let has_printed = || async {
            std::fs::read(&log).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
        };
        self.until("to start", has_printed).await
    }

    pub(crate) fn tail(&self) -> String {
        let output = self.last_bytes(8192);
        let lines: Vec<_> = output.lines().map(trueup_judge::plain_line).collect();
        if lines.is_empty() {
            "(none)".into()
        } else {
            lines[lines.len().saturating_sub(20)..].join("\n")
        }
    }

    fn last_bytes(&self, limit: u64) -> String {
        let read = || {
            let mut file = File::open(&self.log)?;
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
            let mut bytes = Vec::new();
            file.take(limit).read_to_end(&mut bytes)?;
            io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        read().unwrap_or_else(|error| format!("(couldn't read {}: {error})", self.log.display()))
    }

    fn signal(&mut self, signal: Signal) -> bool {
        self.status().is_none() && kill_process(self.pid(), signal).is_ok()
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }
}

/// A shell drops variables with names such as `spring.profiles.active`, so `env` sets them again.
fn beyond_the_shell(command: &Command) -> Vec<OsString> {
    let mut variables =
        BTreeMap::from_iter(env::vars_os().map(|(name, value)| (name, Some(value))));
    variables.extend(command.get_envs().map(|(name, value)| (name.into(), value.map(Into::into))));
    let is_odd = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
    let odd = variables.into_iter().filter(|(name, _)| name.as_encoded_bytes().iter().any(is_odd));
    let mut words =
        Vec::from_iter(odd.filter_map(|(name, value)| Some([name, value?].join(OsStr::new("=")))));
    if !words.is_empty() {
        words.splice(..0, ["/usr/bin/env".into(), "--".into()]);
    }
    words
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
