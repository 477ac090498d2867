//! Finds out which etcd the members run, and upgrades it.

use careen_bootstrap::Etcd;
use careen_kube::Client;
use futures::future::try_join_all;
use semver::Version as EtcdVersion;
use serde::Deserialize;

use super::{
    addons,
    archive::pack,
    bootstrapper::Bootstrapper,
    command::HostCommand,
    config,
    facts::Facts,
    releases::{Release, etcd_steps},
    retry::retry,
    software::{Software, binaries_of, etcd_tag, find_etcd},
};
use crate::{
    error::{Doing, Error, Result},
    machine::Machine,
    spec::Version,
};

/// What a member answers at `/version`.
#[derive(Deserialize)]
struct Versions {
    etcdserver: String,
    /// The minor version that all members have reached.
    etcdcluster: String,
}

/// Whether the image tag names the running version, and no probe is the plain `/health`.
fn is_manifest_current(manifest: &str, running: &EtcdVersion) -> bool {
    let tag = format!("/etcd:{}", etcd_tag(running));
    manifest.lines().any(|line| line.ends_with(&tag))
        && !manifest.lines().any(|line| line.trim() == "path: /health")
}

impl Bootstrapper<'_> {
    async fn versions_of(&self, member: &Machine) -> Result<Versions> {
        serde_json::from_str(&self.host(member).run(HostCommand::EtcdVersion).await?)
            .doing("read etcd's version")
    }

    /// Asks etcd itself, because an image's tag proves nothing.
    pub(super) async fn etcd_version_of(&self, member: &Machine) -> Result<EtcdVersion> {
        self.versions_of(member)
            .await?
            .etcdserver
            .parse()
            .doing("read etcd's version")
    }

    /// Returns the oldest version among the members, or `None` before there are any.
    pub(super) async fn running_etcd(&self) -> Result<Option<EtcdVersion>> {
        let members = self.members();
        let versions = members
            .iter()
            .map(|member| retry(async || self.etcd_version_of(member).await));
        Ok(try_join_all(versions).await?.into_iter().min())
    }

    /// Upgrades to the etcd that comes with `version`. This precedes the upgrade of Kubernetes,
    /// which may need it.
    pub(super) async fn upgrade_etcd(
        &self,
        api: &Client,
        version: Version,
        say: &dyn Fn(String),
    ) -> Result<()> {
        let Some(running) = self.running_etcd().await? else {
            return Ok(());
        };
        // No member is touched until every step is known to be possible.
        let mut steps = Vec::new();
        for step in etcd_steps(&running, &binaries_of(version).await?.etcd()?.version) {
            for member in self.members() {
                Release::of(member.version)
                    .and_then(|release| release.check_etcd(&step))
                    .map_err(Error::Unsupported)?;
            }
            steps.push(find_etcd(&step).await?);
        }
        for etcd in &steps {
            for member in self.members() {
                if retry(async || self.etcd_version_of(&member).await).await? < etcd.version {
                    retry(async || self.check_ready_for(&etcd.version).await).await?;
                    say(format!(
                        "upgrading etcd on {} to {}",
                        member.name, etcd.version
                    ));
                    self.upgrade_etcd_on(&member, etcd).await?;
                }
            }
        }
        for member in self.members() {
            let version = retry(async || self.etcd_version_of(&member).await).await?;
            if !is_manifest_current(
                &self.host(&member).run(HostCommand::EtcdManifest).await?,
                &version,
            ) {
                retry(async || self.check_ready_for(&version).await).await?;
                say(format!("renewing the manifest of etcd on {}", member.name));
                self.upgrade_etcd_on(&member, &find_etcd(&version).await?)
                    .await?;
            }
        }
        let reached = steps.last().map_or(&running, |etcd| &etcd.version);
        addons::set_kubeadm_config(api, "/etcd/local/imageTag", &etcd_tag(reached)).await
    }

    /// Checks that every member is healthy, and has noticed the previous upgrade.
    async fn check_ready_for(&self, next: &EtcdVersion) -> Result<()> {
        for member in self.etcd_members().await? {
            if let Some(trouble) = member.trouble {
                return Err(Error::Etcd(format!("{}: {trouble}", member.name)));
            }
        }
        for member in self.members() {
            let reached = self.versions_of(&member).await?.etcdcluster;
            if !reached
                .parse()
                .is_ok_and(|reached: EtcdVersion| reached.minor + 1 >= next.minor)
            {
                return Err(Error::Etcd(format!(
                    "its cluster version is still {reached}"
                )));
            }
        }
        Ok(())
    }

    async fn upgrade_etcd_on(&self, member: &Machine, etcd: &Etcd) -> Result<()> {
        let host = self.host(member);
        let software = Software::etcd(etcd);
        let endpoint = self.source.open(self.context).await?;
        software.deliver(&*host).await?;
        let config = config::init(
            self.context.spec(),
            &endpoint,
            member,
            &Facts::of(&*host).await?,
            &etcd.version,
        )?;
        host.run(HostCommand::UpgradeEtcd {
            version: &etcd.version,
            files: &pack(&config)?,
        })
        .await?;
        software.install(&*host).await?;
        retry(async || self.ask(member, "/readyz").await).await?;
        Ok(())
    }
}
