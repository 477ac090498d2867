//! New certificates for the members of the control plane.

use futures::future::try_join_all;

use crate::{
    clusters::Clusters,
    error::{Error, Result},
    key::Key,
    machine::Machine,
    proposal::Proposal,
    spec::Role,
};

impl Clusters {
    /// Proposes a roll that renews each member's certificates.
    pub async fn propose_rotation(&self, key: &Key) -> Result<Proposal<'_>> {
        let (ownership, stored) = self.take_existing(key).await?;
        self.real_provider(&stored, "renewing certificates")?;
        let mut record = stored.clone();
        // A rotation that was cut off goes on with the members that are left.
        let is_under_way = record.control_plane().any(|it| it.renews_certificates);
        if !is_under_way {
            for machine in &mut record.machines {
                machine.renews_certificates = machine.role == Role::ControlPlane;
            }
        }
        let changes = self.check_change(&mut record, &stored).await?;
        Ok(Proposal::new(self, record, ownership, changes))
    }

    /// Renews all members together and without the API, which is down if their certificates have
    /// expired. In that case no member is healthy until a majority has been renewed.
    pub async fn renew_certificates_at_once(&self, key: &Key) -> Result<()> {
        let (mut ownership, known) = self.take_own_copy(key).await?;
        let known = known.ok_or_else(|| Error::NotFound(key.clone()))?;
        self.check_folder(&known)?;
        let provider = self.real_provider(&known, "renewing certificates")?;
        let context = self.context(&known);
        let kubeconfig = provider.open(&context).await?;
        let renewals = known.control_plane().map(async |member| {
            let member = Machine {
                renews_certificates: true,
                ..member.clone()
            };
            let renewed = provider.renew(&context, &member, member.version).await?;
            Result::<_>::Ok((member.name, renewed.certificates_expire))
        });
        let renewed = try_join_all(renewals).await?;
        // A pivoted cluster holds its own record, which can be read only now.
        let mut record = ownership.follow(known).await?;
        record.kubeconfig = Some(kubeconfig);
        for (name, expiry) in renewed {
            if let Some(member) = record.machine_mut(&name) {
                member.certificates_expire = expiry;
                member.renews_certificates = false;
            }
        }
        ownership.put(&record).await
    }
}
