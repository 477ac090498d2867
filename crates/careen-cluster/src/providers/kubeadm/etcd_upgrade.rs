//! Which etcd the members run, and their way to a newer one.

use careen_kube::Client;
use careen_sandbox::Etcd;
use futures::future::try_join_all;
use semver::Version as EtcdVersion;
use serde::Deserialize;

use super::{
    Crew, Facts, Verb, addons, config, files, persist,
    releases::{Release, etcd_steps},
    software::{Software, etcd_tag, find_etcd, programs_of},
};
use crate::{Error, Result, Version, error::Doing, record::Machine};

/// What a member answers at `/version`.
#[derive(Deserialize)]
struct Versions {
    etcdserver: String,
    /// The minor version that all members have reached.
    etcdcluster: String,
}

/// Whether its tag is true, and no probe is the plain `/health`.
fn is_sound(manifest: &str, running: &EtcdVersion) -> bool {
    let tag = format!("/etcd:{}", etcd_tag(running));
    manifest.lines().any(|line| line.ends_with(&tag))
        && !manifest.lines().any(|line| line.trim() == "path: /health")
}

impl Crew<'_> {
    async fn versions_of(&self, member: &Machine) -> Result<Versions> {
        serde_json::from_str(&self.host(member).run(Verb::EtcdVersion).await?)
            .doing("read etcd's version")
    }

    /// It is asked of etcd itself, because an image's tag proves nothing.
    pub(super) async fn etcd_version_of(&self, member: &Machine) -> Result<EtcdVersion> {
        self.versions_of(member)
            .await?
            .etcdserver
            .parse()
            .doing("read etcd's version")
    }

    /// The oldest of the members', or `None` before there are any.
    pub(super) async fn running_etcd(&self) -> Result<Option<EtcdVersion>> {
        let members = self.members();
        let versions = members
            .iter()
            .map(|member| persist(async || self.etcd_version_of(member).await));
        Ok(try_join_all(versions).await?.into_iter().min())
    }

    /// To the etcd that comes with `version`. This goes before Kubernetes, which may need it.
    pub(super) async fn upgrade_etcd(
        &self,
        api: &Client,
        version: Version,
        say: &dyn Fn(String),
    ) -> Result<()> {
        let Some(running) = self.running_etcd().await? else {
            return Ok(());
        };
        // No member is touched until the whole way is known to be open.
        let mut steps = Vec::new();
        for step in etcd_steps(&running, &programs_of(version).await?.etcd()?.version) {
            for member in self.members() {
                Release::of(member.version)
                    .and_then(|release| release.check_etcd(&step))
                    .map_err(Error::Unsupported)?;
            }
            steps.push(find_etcd(&step).await?);
        }
        for etcd in &steps {
            for member in self.members() {
                if persist(async || self.etcd_version_of(&member).await).await? < etcd.version {
                    persist(async || self.check_ready_for(&etcd.version).await).await?;
                    say(format!(
                        "upgrading etcd on {} to {}",
                        member.name, etcd.version
                    ));
                    self.upgrade_etcd_on(&member, etcd).await?;
                }
            }
        }
        for member in self.members() {
            let version = persist(async || self.etcd_version_of(&member).await).await?;
            if !is_sound(&self.host(&member).run(Verb::EtcdManifest).await?, &version) {
                persist(async || self.check_ready_for(&version).await).await?;
                say(format!("renewing the manifest of etcd on {}", member.name));
                self.upgrade_etcd_on(&member, &find_etcd(&version).await?)
                    .await?;
            }
        }
        let reached = steps.last().map_or(&running, |etcd| &etcd.version);
        addons::tell_kubeadm(api, "/etcd/local/imageTag", &etcd_tag(reached)).await
    }

    /// Every member is well, and they have all noticed the last step.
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
        let (host, software, endpoint) = (
            self.host(member),
            Software::etcd(etcd),
            self.supply.open(self.site).await?,
        );
        software.deliver(&*host).await?;
        let config = config::init(
            self.site.spec(),
            &endpoint,
            member,
            &Facts::of(&*host).await?,
            &etcd.version,
        )?;
        host.run(Verb::UpgradeEtcd {
            version: &etcd.version,
            files: &files::pack(&config)?,
        })
        .await?;
        software.install(&*host).await?;
        persist(async || self.ask(member, "/readyz").await)
            .await
            .map(drop)
    }
}
