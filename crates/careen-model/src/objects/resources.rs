//! What nodes offer and pods use up: resources and host ports.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Name, units::Quantity};

/// Amounts in thousandths, in the order of their names. A resource that is not listed has 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, Quantity>")]
pub struct Resources(Vec<(Name, u64)>);

impl From<BTreeMap<Name, Quantity>> for Resources {
    fn from(quantities: BTreeMap<Name, Quantity>) -> Self {
        let amounts = quantities.into_iter();
        Self(amounts.map(|(name, quantity)| (name, quantity.0)).collect())
    }
}

impl Resources {
    pub(crate) const NONE: Self = Self(Vec::new());

    pub fn get(&self, name: &Name) -> u64 {
        let entry = self.iter().find(|(own, _)| *own == name);
        entry.map_or(0, |(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, u64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub(crate) fn set(&mut self, name: &Name, amount: u64) {
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some(entry) => entry.1 = amount,
            None => {
                self.0.push((name.clone(), amount));
                self.0.sort();
            }
        }
    }

    pub(crate) fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (name, amount) in other.iter() {
            self.set(name, combine(self.get(name), amount));
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub(super) host_port: u16,
    protocol: String,
}
