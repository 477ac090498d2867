//! Names and limits that several layers of this crate must agree on.

/// The most data that careen puts into one Secret. The API's limit is 1 MiB, keys included.
pub(crate) const LARGEST_SECRET: usize = 1_000_000;

/// The namespace in which a pivoted cluster keeps its own record.
pub(crate) const NAMESPACE: &str = "careen";
