//! A certificate that someone else keeps in two files.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use super::{current::Current, identity::tls};

pub struct Files {
    pub folder: PathBuf,
    pub current: Arc<Current>,
}

impl Files {
    /// It fails only if the files can't be used at first. Later, the last good pair stays in use, since
    /// two files don't change at once.
    pub async fn run(self) -> Result<Infallible, String> {
        let mut last = self.read().await;
        self.serve(&last)?;
        self.current.obstacle.lock().take();
        loop {
            // The kubelet swaps a link to the folder, which a watch on the files would miss.
            tokio::time::sleep(Duration::from_secs(1)).await;
            let pair = self.read().await;
            if pair != last {
                _ = self.serve(&pair).inspect_err(|why| self.current.failed(why));
                last = pair;
            }
        }
    }

    async fn read(&self) -> Result<[String; 2], String> {
        let read = async |name| {
            let path = self.folder.join(name);
            let text = tokio::fs::read_to_string(&path).await;
            text.map(|text| text.replace('\u{feff}', ""))
                .map_err(|error| format!("cannot read {path:?}: {error}"))
        };
        Ok([read("tls.crt").await?, read("tls.key").await?])
    }

    fn serve(&self, pair: &Result<[String; 2], String>) -> Result<(), String> {
        let [chain, key] = pair.as_ref()?;
        self.current.serve(tls(chain, key).map_err(|why| format!("in {:?}, {why}", self.folder))?);
        Ok(())
    }
}
