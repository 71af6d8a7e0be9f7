//! A list that comes as a watch's first events, which a bookmark ends.

use std::{collections::BTreeMap, time::Duration};

use http_body_util::BodyExt;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    feeder::Feeder,
    frames::{Event, Frames},
};
use crate::{
    cluster::{Failure, Trouble},
    object::{Record, Version},
    text::describe,
};

/// A server or a proxy that ignores the request for a list never ends it, and sends an ordinary watch.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_LIST: Duration = Duration::from_secs(600);
const LAST: &str = "k8s.io/initial-events-end";

impl Feeder {
    /// A consistent list, with its version. That comes last, so nothing can be applied before it.
    pub(super) async fn stream_list(&self) -> Result<(Version, Vec<Record>), Trouble> {
        let collection = &self.store.collection;
        let patience = LONGEST_SILENCE.min(self.cluster.hub.settings().watch_timeout);
        let silent =
            |_| Failure::Lost(format!("the list has no end, after {patience:?} of silence"));
        let query = [("sendInitialEvents", "true"), ("resourceVersionMatch", "NotOlderThan")];
        let response =
            timeout(patience, self.watch(&query, LONGEST_LIST)).await.map_err(silent)??;
        let (mut frames, mut records) = (Frames::of(collection, &response), Vec::<Record>::new());
        let mut body = response.into_body();
        while let Some(frame) = timeout(patience, body.frame()).await.map_err(silent)? {
            let frame = frame.map_err(|error| Failure::Lost(describe(&error)))?;
            frames.push(frame.data_ref().map_or(&[], |chunk| chunk));
            while let Some(event) = frames.next().map_err(Trouble::Garbled)? {
                match event.kind.as_str() {
                    "ADDED" => {}
                    "BOOKMARK" if is_last(&event) => {
                        return Ok((event.object.version().map_err(Trouble::Garbled)?, records));
                    }
                    "ERROR" => return Err(event.into_trouble()),
                    kind => return Err(Trouble::Garbled(format!("the list has a {kind:?} event"))),
                }
                let (_, mut record) = collection.decode(&event.object).map_err(Trouble::Garbled)?;
                record.share_with_neighbour(records.last());
                records.push(record);
            }
        }
        Err(Trouble::garbled("the watch ended before its list did"))
    }
}

fn is_last(bookmark: &Event) -> bool {
    #[derive(Deserialize)]
    struct Metadata {
        annotations: BTreeMap<String, String>,
    }

    let metadata = bookmark.object.metadata::<Metadata>();
    metadata.is_ok_and(|metadata| metadata.annotations.get(LAST).is_some_and(|it| it == "true"))
}
