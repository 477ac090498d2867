//! New certificates for the members of the control plane.

use futures::future::try_join_all;

use crate::{Clusters, Key, Proposal, Result, Role, record::Machine};

impl Clusters {
    /// As a roll.
    pub async fn propose_rotation(&self, key: &Key) -> Result<Proposal<'_>> {
        let (claim, stored) = (self.claim(key).await?, self.record(key).await?);
        self.real_provider(&stored, "renewing certificates")?;
        let mut record = stored.clone();
        // One that was cut off goes on with the members that are left.
        if !record.control_plane().any(|member| member.renews_certificates) {
            record
                .machines
                .iter_mut()
                .for_each(|machine| machine.renews_certificates = machine.role == Role::ControlPlane);
        }
        let changes = self.check_change(&mut record, &stored).await?;
        Ok(Proposal::new(self, record, claim, changes))
    }

    /// With no word to the API, which may be down because they have expired. Then no member is well until most are.
    pub async fn renew_certificates_at_once(&self, key: &Key) -> Result<()> {
        let (_claim, mut record) = (self.claim(key).await?, self.record(key).await?);
        let (provider, site) = (self.real_provider(&record, "renewing certificates")?, self.site(&record));
        record.kubeconfig = Some(provider.open(&site).await?);
        let members = record.machines.iter_mut().filter(|machine| machine.role == Role::ControlPlane);
        try_join_all(members.map(async |member| {
            let made =
                provider.renew(&site, &Machine { renews_certificates: true, ..member.clone() }, member.version).await?;
            (member.certificates_expire, member.renews_certificates) = (made.certificates_expire, false);
            Result::<()>::Ok(())
        }))
        .await?;
        self.store.put(&record).await
    }
}
