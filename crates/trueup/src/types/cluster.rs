use smol_str::SmolStr;

use super::key::Key;

/// One membership of one API server. The default is home, the manager's own cluster.
///
/// A member that is removed and added again keeps its name and gets a new id, since it may be
/// another server, whose versions mean nothing beside the old one's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClusterId {
    /// Empty for home.
    pub name: SmolStr,
    pub serial: u64,
}

impl ClusterId {
    /// The name, unless this is home.
    pub fn member(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    /// Tells a collection from those with its path in other clusters, through any change of membership.
    pub fn origin(&self, path: &str) -> String {
        format!("{} {path}", self.name)
    }

    /// One of its objects, for a message.
    pub fn describe(&self, kind: &str, key: &Key) -> String {
        format!("{kind} {key}{}", self.suffix())
    }

    /// What follows an object's name in a message. At home that is nothing.
    pub fn suffix(&self) -> String {
        self.member().map(|name| format!(" in cluster {name}")).unwrap_or_default()
    }
}
