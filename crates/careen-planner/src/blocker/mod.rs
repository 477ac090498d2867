//! Why something waits, and what would clear it. Made once here, and rendered by every front end.

mod cause;
mod message;
mod remedy;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub use self::{
    cause::{Cause, Unready},
    message::some_of,
    remedy::{OptionName, Remedy},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Blocker {
    pub cause: Cause,
    pub since: Timestamp,
}

impl Serialize for Blocker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Rendered<'a> {
            #[serde(flatten)]
            cause: &'a Cause,
            message: String,
            remedy: String,
            since: Timestamp,
        }
        let Self { cause, since } = self;
        Rendered {
            cause,
            message: cause.to_string(),
            remedy: cause.remedy().to_string(),
            since: *since,
        }
        .serialize(serializer)
    }
}
