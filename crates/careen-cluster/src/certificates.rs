//! New certificates for the members of the control plane.

use futures::future::try_join_all;

use crate::{Clusters, Error, Key, Proposal, Result, Role, record::Machine};

impl Clusters {
    /// As a roll.
    pub async fn propose_rotation(&self, key: &Key) -> Result<Proposal<'_>> {
        let (custody, stored) = self.take_existing(key).await?;
        self.real_provider(&stored, "renewing certificates")?;
        let mut record = stored.clone();
        // One that was cut off goes on with the members that are left.
        if !record
            .control_plane()
            .any(|member| member.renews_certificates)
        {
            record.machines.iter_mut().for_each(|machine| {
                machine.renews_certificates = machine.role == Role::ControlPlane
            });
        }
        let changes = self.check_change(&mut record, &stored).await?;
        Ok(Proposal::new(self, record, custody, changes))
    }

    /// With no word to the API, which may be down because they have expired. Then no member is well until most are.
    pub async fn renew_certificates_at_once(&self, key: &Key) -> Result<()> {
        let (mut custody, known) = self.take_own_copy(key).await?;
        let known = known.ok_or_else(|| Error::NotFound(key.clone()))?;
        self.check_folder(&known)?;
        let (provider, site) = (
            self.real_provider(&known, "renewing certificates")?,
            self.site(&known),
        );
        let kubeconfig = provider.open(&site).await?;
        let renewed = try_join_all(known.control_plane().map(async |member| {
            let made = provider
                .renew(
                    &site,
                    &Machine {
                        renews_certificates: true,
                        ..member.clone()
                    },
                    member.version,
                )
                .await?;
            Result::<_>::Ok((member.name.clone(), made.certificates_expire))
        }))
        .await?;
        // Only now can a pivoted cluster give its record.
        let mut record = custody.follow(known).await?;
        record.kubeconfig = Some(kubeconfig);
        for (name, expiry) in renewed {
            if let Some(member) = record.machine_mut(&name) {
                (member.certificates_expire, member.renews_certificates) = (expiry, false);
            }
        }
        custody.put(&record).await
    }
}
