//! Progress reports for front ends.

use std::sync::Arc;

use careen_executor::Update;

use crate::key::Key;

pub(crate) type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// What a front end hears while a cluster changes.
#[derive(Debug)]
pub enum Event<'a> {
    Step { cluster: &'a Key, text: &'a str },
    Fetching(careen_bootstrap::Progress<'a>),
    Roll(Update<'a>),
}
