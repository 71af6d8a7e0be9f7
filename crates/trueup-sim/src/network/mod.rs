//! What lies between a process and the server. A [`Director`] says what befalls each message.

mod director;
mod link;
mod stream;

pub use self::{
    director::{Cluster, Director, Fate, Loss, Passage, Shared},
    link::{carry, connect},
};
