//! Which etcd the members run, and their way to a newer one.

use careen_kube::{Client, Resource, patiently};
use careen_sandbox::Etcd;
use futures::future::try_join_all;
use semver::Version as EtcdVersion;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Crew, Facts, Verb, config, files, persist,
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

impl Crew<'_> {
    async fn versions_of(&self, member: &Machine) -> Result<Versions> {
        serde_json::from_str(&self.host(member).run(Verb::EtcdVersion).await?).doing("read etcd's version")
    }

    /// It is asked of etcd itself, because an image's tag proves nothing.
    pub(super) async fn etcd_version_of(&self, member: &Machine) -> Result<EtcdVersion> {
        self.versions_of(member).await?.etcdserver.parse().doing("read etcd's version")
    }

    /// The oldest of the members', or `None` before there are any.
    pub(super) async fn running_etcd(&self) -> Result<Option<EtcdVersion>> {
        let members = self.members();
        let versions = members.iter().map(|member| persist(async || self.etcd_version_of(member).await));
        Ok(try_join_all(versions).await?.into_iter().min())
    }

    /// To the etcd that comes with `version`. This goes before Kubernetes, which may need it.
    pub(super) async fn upgrade_etcd(&self, api: &Client, version: Version, say: &dyn Fn(String)) -> Result<()> {
        let Some(running) = self.running_etcd().await? else { return Ok(()) };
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
                    say(format!("upgrading etcd on {} to {}", member.name, etcd.version));
                    self.upgrade_etcd_on(&member, etcd).await?;
                }
            }
        }
        tell_kubeadm(api, steps.last().map_or(&running, |etcd| &etcd.version)).await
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
            if !reached.parse().is_ok_and(|reached: EtcdVersion| reached.minor + 1 >= next.minor) {
                return Err(Error::Etcd(format!("its cluster version is still {reached}")));
            }
        }
        Ok(())
    }

    async fn upgrade_etcd_on(&self, member: &Machine, etcd: &Etcd) -> Result<()> {
        let (host, software, endpoint) = (self.host(member), Software::etcd(etcd), self.supply.open(self.site).await?);
        software.deliver(&*host).await?;
        let config = config::init(self.site.spec(), &endpoint, member, &Facts::of(&*host).await?, &etcd.version)?;
        host.run(Verb::UpgradeEtcd { version: &etcd.version, files: &files::pack(&config)? }).await?;
        software.install(&*host).await?;
        persist(async || self.ask(member, "/readyz").await).await.map(drop)
    }
}

/// kubeadm takes a new member's etcd, and that one's flags, from its ConfigMap.
pub(super) async fn tell_kubeadm(api: &Client, etcd: &EtcdVersion) -> Result<()> {
    let (maps, name) = (Resource::CONFIG_MAPS.in_namespace("kube-system"), "kubeadm-config");
    let map: Value = patiently(|| api.get(&maps, name)).await?;
    let text = map["data"]["ClusterConfiguration"].as_str().unwrap_or_default();
    let mut config: Value = serde_saphyr::from_str(text).doing("read kubeadm's ConfigMap")?;
    let local = config.pointer_mut("/etcd/local").and_then(Value::as_object_mut);
    let local = local.ok_or("it has no etcd.local").doing("read kubeadm's ConfigMap")?;
    let tag = Value::from(etcd_tag(etcd));
    if local.insert("imageTag".into(), tag.clone()) == Some(tag) {
        return Ok(());
    }
    let text = serde_saphyr::to_string(&config).doing("write kubeadm's ConfigMap")?;
    let patch = json!({ "data": { "ClusterConfiguration": text } });
    Ok(patiently(|| api.patch::<IgnoredAny>(&maps, name, &patch)).await.map(drop)?)
}
