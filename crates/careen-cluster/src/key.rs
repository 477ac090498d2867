//! The name by which a store knows a cluster.

use std::fmt;

use crate::digest::digest;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub group: String,
    pub name: String,
}

impl Key {
    pub const DEFAULT_GROUP: &str = "default";

    /// Returns a name that is safe for files and objects. The key itself may come from a request
    /// that nothing has checked.
    pub(crate) fn digest(&self) -> String {
        digest(format!("{}\0{}", self.group, self.name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group == Self::DEFAULT_GROUP {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.group, self.name)
        }
    }
}
