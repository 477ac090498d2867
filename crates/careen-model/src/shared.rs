//! What the pods of one app have in common is most of each, and is kept once.

use std::{hash::Hash, ops::Deref};

use internment::ArcIntern;

/// Equal values are one allocation, which is freed with the last of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shared<T: Eq + Hash + Send + Sync + 'static>(ArcIntern<T>);

impl<T: Clone + Eq + Hash + Send + Sync> Shared<T> {
    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut T)) {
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
