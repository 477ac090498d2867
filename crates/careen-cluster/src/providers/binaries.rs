//! Checks and fetches the binaries of a spec's Kubernetes version.

use careen_bootstrap::{Binaries, Lookup};

use crate::{
    error::{Doing, Result},
    event::{Event, Observer},
    spec::{Problem, Version},
};

pub(super) async fn check_available(lookup: &Lookup) -> Option<Problem> {
    let error = Binaries::check(lookup).await.err()?;
    let one_line = error
        .to_string()
        .replace(":\n  ", ": ")
        .replace("\n  ", "; ");
    Some(Problem::at("spec.version", one_line))
}

/// Returns the patch release that it got.
pub(super) async fn fetch(lookup: &Lookup, observer: &Observer) -> Result<Version> {
    let binaries = Binaries::find(lookup, |progress| observer(Event::Fetching(progress))).await?;
    let reported = binaries.version()?;
    Version::reported(&reported)
        .ok_or(format!("it says {reported:?}"))
        .doing("tell kube-apiserver's version")
}
