//! A record of when each watch event came from the server, and when it went to the client.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use super::wire::Identity;
use crate::lock;

#[derive(Clone, Debug)]
pub(crate) struct Delivery {
    pub resource: String,
    /// Such as `ADDED`.
    pub event: String,
    pub object: Identity,
    pub arrived: Instant,
    pub delivered: Option<Instant>,
}

pub(super) type Deliveries = Arc<Mutex<Vec<Delivery>>>;

/// Records the events of one watch.
pub(super) struct Tap {
    deliveries: Deliveries,
    resource: String,
}

/// An event that has arrived.
pub(super) struct Receipt(Deliveries, usize);

impl Tap {
    pub fn new(deliveries: &Deliveries, resource: &str) -> Self {
        Self { deliveries: deliveries.clone(), resource: resource.into() }
    }

    pub fn note(&self, (event, object): (String, Identity)) -> Receipt {
        let mut deliveries = lock(&self.deliveries);
        let resource = self.resource.clone();
        deliveries.push(Delivery {
            resource,
            event,
            object,
            arrived: Instant::now(),
            delivered: None,
        });
        Receipt(self.deliveries.clone(), deliveries.len() - 1)
    }
}

impl Receipt {
    pub fn deliver(&self) {
        lock(&self.0)[self.1].delivered = Some(Instant::now());
    }
}
