//! Who leads, and which shard works on which roots.

pub mod assignment;
pub mod election;
pub mod held_buckets;
