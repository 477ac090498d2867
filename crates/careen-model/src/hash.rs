//! Hash tables with a quick hasher. Their order differs from run to run, so no decision may depend
//! on it.

pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
pub type HashSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;
