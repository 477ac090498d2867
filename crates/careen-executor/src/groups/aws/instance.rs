//! Reads where an instance is from its node's provider ID.

#[derive(Debug, PartialEq)]
pub(super) struct InstanceRef<'a> {
    pub(super) zone: &'a str,
    pub(super) id: &'a str,
}

impl<'a> InstanceRef<'a> {
    /// It is written `aws:///ZONE/INSTANCE`.
    pub(super) fn parse(provider_id: &'a str) -> Option<Self> {
        let (zone, id) = provider_id.strip_prefix("aws:///")?.split_once('/')?;
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let this = Self { zone, id };
        let is_valid = is_plain(zone) && is_plain(id) && id.starts_with("i-");
        (is_valid && !this.region().is_empty()).then_some(this)
    }

    /// A zone's name is its region's, which ends in a number, and then a letter or a location.
    pub(super) fn region(&self) -> &'a str {
        let Some(number) = self.zone.find(|c: char| c.is_ascii_digit()) else {
            return "";
        };
        let digits = self.zone[number..].chars().take_while(char::is_ascii_digit);
        &self.zone[..number + digits.count()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_comes_from_the_zone() {
        for (provider_id, region) in [
            ("aws:///eu-west-1a/i-0abc", Some("eu-west-1")),
            ("aws:///us-gov-east-1b/i-0abc", Some("us-gov-east-1")),
            ("aws:///us-west-2-lax-1a/i-0abc", Some("us-west-2")),
            ("aws:////i-0abc", None),
            ("aws:///eu-west-1a/1234/fargate-ip-10-0-0-1", None),
            ("aws:///evil.example#-1a/i-0abc", None),
            ("gce://project/europe-west1-b/node", None),
        ] {
            let found = InstanceRef::parse(provider_id).map(|it| it.region());
            assert_eq!(found, region, "{provider_id}");
        }
    }
}
