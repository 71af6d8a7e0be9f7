//! Hooks for the simulation. They are not part of the stable API.

mod probe;
mod single;

pub use self::probe::Probe;
use crate::names;

/// Whether the server takes this as a label's or an annotation's key.
pub fn is_label_key(text: &str) -> bool {
    names::is_label_key(text)
}

/// Whether the server takes this as a label's value.
pub fn is_label_value(text: &str) -> bool {
    names::is_label_value(text)
}

/// Whether the server takes this as the name of most kinds of object.
pub fn is_subdomain(text: &str) -> bool {
    names::is_subdomain(text)
}
