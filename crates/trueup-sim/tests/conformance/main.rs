//! The same requests go to the model and to a real server, and what comes back must be the same.
//!
//! `TRUEUP_SEQUENCES=10000` runs that many random sequences, from `TRUEUP_FIRST_SEED` or 0.

mod collection;
mod fixed;
mod sequences;
mod sides;
mod table;
mod transcript;
