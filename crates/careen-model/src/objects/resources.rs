//! What nodes offer and pods use up: resources and host ports.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::units::Quantity;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Resources(pub(crate) BTreeMap<String, Quantity>);

impl Resources {
    /// In thousandths. A resource that is not listed has 0.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).map_or(0, |quantity| quantity.0)
    }

    pub(crate) fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (name, quantity) in &other.0 {
            match self.0.get_mut(name) {
                Some(own) => own.0 = combine(own.0, quantity.0),
                None => {
                    let merged = Quantity(combine(0, quantity.0));
                    self.0.insert(name.clone(), merged);
                }
            }
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub(super) host_port: u16,
    protocol: String,
}
