//! What a list or a watch asks for.

use std::collections::HashMap;

use crate::fleet::Encoding;

/// The query and `Accept` header of a list or watch.
pub struct Query {
    pub parameters: HashMap<String, String>,
    pub encoding: Encoding,
}

impl Query {
    pub fn is(&self, name: &str) -> bool {
        self.parameters.get(name).is_some_and(|value| value == "true" || value == "1")
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.parameters.get(name)?.parse().ok()
    }
}
