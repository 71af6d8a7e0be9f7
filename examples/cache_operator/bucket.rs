//! Storage outside the cluster. A folder on a shared disk stands for a cloud's bucket.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use tokio::fs;
use trueup::{Effect, Error, Presence, Remote, prometheus_client::metrics::counter::Counter};

/// The file that stands for a bucket's tag.
const OWNER: &str = ".owner";

pub struct Buckets {
    pub folder: PathBuf,
    pub made: Counter,
}

impl Effect for Buckets {
    const NAME: &'static str = "bucket";
    /// The Backup's namespace and name.
    type Input = String;
    /// The bucket's path.
    type Output = String;

    fn remote(&self) -> Remote {
        Remote::HonoursToken
    }

    async fn make(&self, token: &str, backup: String) -> Result<String, Error> {
        let name = backup.rsplit('/').next().unwrap_or_default();
        let bucket = self.folder.join(trueup::names::child_name(name, token));
        if unless(ErrorKind::AlreadyExists, fs::create_dir(&bucket).await)?.is_some() {
            self.made.inc();
        }
        self.update(backup, bucket.display().to_string()).await
    }

    async fn update(&self, backup: String, bucket: String) -> Result<String, Error> {
        let tagged = fs::write(Path::new(&bucket).join(OWNER), backup).await;
        tagged.map(|()| bucket).map_err(|error| Error::transient("StorageFailed", error))
    }

    async fn check(&self, backup: String, bucket: String) -> Result<Presence, Error> {
        let bucket = Path::new(&bucket);
        Ok(match unless(ErrorKind::NotFound, fs::read(bucket.join(OWNER)).await)? {
            Some(owner) if owner == backup.as_bytes() && bucket.parent() == Some(&self.folder) => {
                Presence::Present
            }
            None if bucket.exists() => Presence::Unknown,
            _ => Presence::Gone,
        })
    }

    async fn clean_up(&self, _: String, bucket: String) -> Result<(), Error> {
        unless(ErrorKind::NotFound, fs::remove_dir_all(bucket).await).map(drop)
    }
}

fn unless<T>(harmless: ErrorKind, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == harmless => Ok(None),
        result => result.map(Some).map_err(|error| Error::transient("StorageFailed", error)),
    }
}
