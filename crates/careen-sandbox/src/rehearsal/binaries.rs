//! Chooses the version of Kubernetes that a rehearsal runs.

use careen_bootstrap::{Binaries, Lookup, Progress};

use crate::error::{Error, Result};

/// How many minor versions the sandbox may be from the cluster.
const MAX_MINOR_DISTANCE: u32 = 6;

/// The binaries of the cluster's minor version, or else of the nearest one that can be had.
pub async fn nearest_binaries(
    cluster_version: Option<&str>,
    report: impl Fn(Progress) + Clone + Send + Sync + 'static,
) -> Result<Binaries> {
    let version = cluster_version.unwrap_or(Lookup::DEFAULT_VERSION);
    let minor = minor_of(version).ok_or_else(|| Error::ClusterVersion(version.into()))?;
    let mut candidates = vec![minor];
    for distance in 1..=MAX_MINOR_DISTANCE {
        candidates.push(minor.saturating_sub(distance));
        candidates.push(minor.saturating_add(distance));
    }
    for candidate in candidates {
        let lookup = Lookup::new(&format!("1.{candidate}"));
        if Binaries::check(&lookup).await.is_ok() {
            return Ok(Binaries::find(&lookup, report).await?);
        }
    }
    Ok(Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), report).await?)
}

/// Distributions add suffixes of their own, as in `v1.31.4-eks-2d5f260`.
fn minor_of(version: &str) -> Option<u32> {
    let rest = version.trim_start_matches('v').strip_prefix("1.")?;
    let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}
