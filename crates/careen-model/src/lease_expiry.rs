//! Tells for how long a Lease has gone without a renewal.

/// Clocks differ between machines, so the times that a holder writes into its Lease prove nothing.
/// A holder has expired only once we have watched it fail to renew, by our own clock.
///
/// `Version` is anything that changes with each renewal, such as the resource version.
#[derive(Debug, Clone)]
pub struct LeaseExpiry<Version, Time> {
    latest: Option<(Version, Observation<Time>)>,
}

/// What is known of the version that a Lease has now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Observation<Time> {
    /// When this version was first seen. The holder expires one lease duration later.
    pub since: Time,
    /// Another version had been seen before this call. Once true, it stays true.
    pub was_renewed: bool,
}

// A derived `Default` would ask the same of `Version` and `Time`.
impl<Version, Time> Default for LeaseExpiry<Version, Time> {
    fn default() -> Self {
        Self { latest: None }
    }
}

impl<Version: PartialEq, Time: Copy> LeaseExpiry<Version, Time> {
    /// Notes that the Lease has this version at `now`.
    pub fn observe(&mut self, version: Version, now: Time) -> Observation<Time> {
        if let Some((latest, observation)) = &self.latest
            && *latest == version
        {
            return *observation;
        }
        let observation = Observation {
            since: now,
            was_renewed: self.latest.is_some(),
        };
        self.latest = Some((version, observation));
        observation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(since: u32, was_renewed: bool) -> Observation<u32> {
        Observation { since, was_renewed }
    }

    #[test]
    fn an_unchanged_lease_counts_from_its_first_sight() {
        let mut expiry = LeaseExpiry::default();
        assert_eq!(expiry.observe("a", 10), seen(10, false));
        assert_eq!(expiry.observe("a", 99), seen(10, false));
    }

    #[test]
    fn a_renewal_restarts_the_count_and_is_remembered() {
        let mut expiry = LeaseExpiry::default();
        expiry.observe("a", 10);
        assert_eq!(expiry.observe("b", 20), seen(20, true));
        assert_eq!(expiry.observe("b", 30), seen(20, true));
    }

    #[test]
    fn a_return_to_an_earlier_version_restarts_the_count_too() {
        let mut expiry = LeaseExpiry::default();
        expiry.observe("a", 10);
        expiry.observe("b", 20);
        assert_eq!(expiry.observe("a", 30), seen(30, true));
    }
}
