//! Storage outside the cluster. A folder on a shared disk stands for a cloud's bucket.

use std::{io::ErrorKind, path::PathBuf};

use tokio::fs;
use trueup::{Effect, Error, Remote, prometheus_client::metrics::counter::Counter};

pub struct Buckets {
    pub folder: PathBuf,
    pub made: Counter,
}

impl Effect for Buckets {
    const NAME: &'static str = "bucket";
    /// The Backup's name.
    type Input = String;
    /// The bucket's path.
    type Output = String;

    fn remote(&self) -> Remote {
        Remote::HonoursToken
    }

    async fn make(&self, token: &str, backup: String) -> Result<String, Error> {
        let bucket = self.folder.join(trueup::names::child_name(&backup, token));
        match fs::create_dir(&bucket).await {
            Ok(()) => _ = self.made.inc(),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(Error::transient("StorageFailed", error)),
        }
        Ok(bucket.display().to_string())
    }

    async fn clean_up(&self, _: String, bucket: String) -> Result<(), Error> {
        // Whoever may edit a Backup may edit its record, so that says only which bucket, not where.
        let Some(name) = std::path::Path::new(&bucket).file_name() else { return Ok(()) };
        match fs::remove_dir_all(self.folder.join(name)).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::transient("StorageFailed", error))
            }
            _ => Ok(()),
        }
    }
}
