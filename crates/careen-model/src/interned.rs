//! Values that are stored once, however many objects have them.
//!
//! Equal values share one allocation, which is freed with the last of them. Its address serves as
//! an integer ID, so cloning, hashing and testing for equality never read the value itself.

use std::{cmp::Ordering, fmt, hash::Hash, ops::Deref};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

/// Something that the pods of one app have in common, such as their labels.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Shared<T: Eq + Hash + Send + Sync + 'static>(ArcIntern<T>);

impl<T: Clone + Eq + Hash + Send + Sync> Shared<T> {
    pub fn edit(&mut self, edit: impl FnOnce(&mut T)) {
        let mut value = T::clone(self);
        edit(&mut value);
        *self = value.into();
    }
}

impl<T: Eq + Hash + Send + Sync> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(ArcIntern::new(value))
    }
}

impl<T: Eq + Hash + Send + Sync> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Defines a string type that is interned, and that sorts and prints as its text.
macro_rules! interned_string {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub struct $type(ArcIntern<str>);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Ord for $type {
            fn cmp(&self, other: &Self) -> Ordering {
                if self == other {
                    return Ordering::Equal;
                }
                self.as_str().cmp(other.as_str())
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq<&str> for $type {
            fn eq(&self, other: &&str) -> bool {
                self.as_str() == *other
            }
        }

        impl PartialEq<String> for $type {
            fn eq(&self, other: &String) -> bool {
                self.as_str() == other
            }
        }

        impl From<&str> for $type {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<&String> for $type {
            fn from(text: &String) -> Self {
                text.as_str().into()
            }
        }

        impl From<String> for $type {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<&$type> for $type {
            fn from(other: &$type) -> Self {
                other.clone()
            }
        }

        impl From<$type> for String {
            fn from(interned: $type) -> Self {
                interned.as_str().to_owned()
            }
        }

        impl From<&$type> for String {
            fn from(interned: &$type) -> Self {
                interned.as_str().to_owned()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self.as_str(), f)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.as_str(), f)
            }
        }
    };
}

interned_string! {
    /// The name of an object or of a namespace.
    Name
}

interned_string! {
    /// The UID of a pod or of a controller of pods.
    Uid
}
