//! A temporary folder that goes away however this process ends.

use std::{
    fs::{self, Permissions},
    io::{self, PipeWriter},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{self, Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU64, Ordering},
};

use tempfile::TempDir;

use crate::{Result, error::During};

/// Destructors don't run for statics or after SIGKILL, but the kernel always closes a pipe.
const SWEEPER: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$1""#;

#[derive(Debug)]
pub(crate) struct Scratch {
    dir: TempDir,
    sweeper: Child,
    in_use: PipeWriter,
    files: AtomicU64,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::inside(&std::env::temp_dir())
    }

    pub fn inside(parent: &Path) -> Result<Self> {
        let create = || {
            let dir = tempfile::Builder::new()
                .prefix("trueup-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(path::absolute(parent)?)?;
            let (closed, in_use) = io::pipe()?;
            let sweeper = Command::new("/bin/sh")
                .args(["-c", SWEEPER, "trueup-sweeper"])
                .arg(dir.path())
                .stdin(closed)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            io::Result::Ok(Self { dir, sweeper, in_use, files: AtomicU64::new(0) })
        };
        create().during(format_args!("make a temporary folder in {}", parent.display()))
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// A path that no other call returns.
    pub fn unique(&self, stem: &str) -> PathBuf {
        self.path().join(format!("{stem}-{}", self.files.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn write(&self, stem: &str, content: &str) -> Result<PathBuf> {
        let path = self.unique(stem);
        fs::write(&path, content).during(format_args!("write {}", path.display()))?;
        Ok(path)
    }

    /// The sweeper waits for whoever holds this, so it never races a child that is still writing.
    pub fn lease(&self) -> io::Result<PipeWriter> {
        self.in_use.try_clone()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path());
        let _ = self.sweeper.kill();
        let _ = self.sweeper.wait();
    }
}
