//! Finding the control plane's programs.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use crate::{Error, Result, error::During};

/// A folder that holds the programs.
#[derive(Clone, Debug)]
pub(crate) struct Assets {
    dir: PathBuf,
    /// Whether these are the versions that we chose, whose flags we know.
    pub pinned: bool,
}

impl Assets {
    pub async fn find() -> Result<Self> {
        let found = tokio::task::spawn_blocking(Self::find_blocking).await;
        found.unwrap_or_else(|error| {
            Err(missing(format!("Couldn't look for the control plane: {error}")))
        })
    }

    /// Looks in `KUBEBUILDER_ASSETS`, then in the cache folder, and downloads as a last resort.
    pub fn find_blocking() -> Result<Self> {
        if let Some(dir) = env::var_os("KUBEBUILDER_ASSETS").filter(|dir| !dir.is_empty()) {
            return Ok(Self {
                dir: path::absolute(dir).during("resolve KUBEBUILDER_ASSETS")?,
                pinned: false,
            });
        }
        let cache = dirs::cache_dir().ok_or_else(|| missing("This user has no cache folder."))?;
        let platform = format!("{}-{}", env::consts::OS, env::consts::ARCH);
        let dir = cache.join("trueup").join(format!("kubernetes-1.34.3-etcd-3.4.16-{platform}"));
        if !dir.is_dir() {
            if platform != "linux-x86_64" {
                return Err(missing(format!(
                    "There is no control plane to download for {platform}."
                )));
            }
            download(&dir)?;
        }
        Ok(Self { dir, pinned: true })
    }

    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let path = self.dir.join(name);
        if path.is_file() {
            Ok(path)
        } else {
            Err(missing(format!("There is no {name} in {}.", self.dir.display())))
        }
    }
}

#[cfg(feature = "download")]
fn download(dir: &Path) -> Result<()> {
    crate::download::install(dir)
        .map_err(|error| missing(format!("Couldn't download the control plane: {error}")))
}

#[cfg(not(feature = "download"))]
fn download(dir: &Path) -> Result<()> {
    Err(missing(format!("{} doesn't exist, and the feature `download` is off.", dir.display())))
}

fn missing(reason: impl Into<String>) -> Error {
    Error::Assets { reason: reason.into() }
}
