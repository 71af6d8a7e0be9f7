//! Reading a request's body, within limits.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

pub const MIB: usize = 1 << 20;
/// What all bodies together may hold, beyond the first [`FREE`] bytes of each.
pub const BUDGET: usize = 128 * MIB;
/// Nearly every review is smaller, so large ones never keep it out.
const FREE: usize = MIB / 4;

/// An HTTP status, and why.
pub type Refusal = (StatusCode, String);

pub struct Body {
    pub bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Body {
    pub async fn read(
        mut incoming: Incoming,
        limit: usize,
        time: Duration,
        budget: &Arc<Semaphore>,
    ) -> Result<Self, Refusal> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {} MiB", limit / MIB));
        let announced =
            usize::try_from(incoming.size_hint().lower()).ok().filter(|size| *size <= limit);
        let mut body = Self {
            bytes: Vec::with_capacity(announced.ok_or_else(too_large)?.min(FREE)),
            share: None,
        };
        let read = async {
            while let Some(frame) = incoming.frame().await {
                let frame = frame
                    .map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short".to_owned()))?;
                let Some(data) = frame.data_ref() else { continue };
                if body.bytes.len() + data.len() > limit {
                    return Err(too_large());
                }
                body.push(data, budget)?;
            }
            Ok(())
        };
        let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body took over {time:?}"));
        timeout(time, read).await.map_err(too_slow)??;
        Ok(body)
    }

    fn push(&mut self, data: &[u8], budget: &Arc<Semaphore>) -> Result<(), Refusal> {
        let charged = (self.bytes.len() + data.len()).saturating_sub(FREE).min(data.len());
        if charged > 0 {
            let share = u32::try_from(charged)
                .ok()
                .and_then(|bytes| budget.clone().try_acquire_many_owned(bytes).ok());
            let mut share = share.ok_or_else(too_many_large)?;
            self.share.take().into_iter().for_each(|earlier| share.merge(earlier));
            self.share = Some(share);
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }
}

pub fn too_many_large() -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once".into())
}
