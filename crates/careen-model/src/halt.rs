//! Why a run cannot go on at all.

/// A run that halts reattaches its detached pods, and leaves the nodes as they are.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("roll {roll} is running already, held by {holder}")]
    Busy { roll: String, holder: String },
    #[error("another process has taken over roll {roll}, or deleted its Lease")]
    Superseded { roll: String },
    #[error("roll {roll} was begun for other nodes ({selection}); use another --name, or abort it")]
    OtherSelection { roll: String, selection: String },
    #[error("cannot read the Lease {lease}: {detail}")]
    Unreadable { lease: String, detail: String },
    #[error("cannot write the roll's Lease: {0}")]
    Refused(String),
}
