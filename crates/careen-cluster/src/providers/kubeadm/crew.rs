//! The bootstrap's steps: prepare a host, init, join, upgrade.

use careen_kube::{Client, Resource, patiently};
use careen_sandbox::Etcd;
use futures::{StreamExt, future::ready};
use jiff::SignedDuration;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    API_PORT, Endpoint, Facts, Host, Supply, Verb, addons, config, files,
    keys::Keys,
    persist,
    software::{Software, etcd_tag, find_etcd, install_packages, programs_of},
};
use crate::{
    Error, Result, Role, Version,
    error::Doing,
    nodes::delete,
    providers::{Made, Site},
    record::{Machine, Phase},
};

const AT_ONCE: usize = 8;
const NODE_PACKAGES: [&str; 6] = [
    "containerd",
    "containernetworking-plugins",
    "iptables",
    "conntrack",
    "iproute2",
    "busybox-static",
];

/// The bootstrap at work on one cluster.
pub(super) struct Crew<'a> {
    pub(super) supply: &'a dyn Supply,
    pub(super) site: &'a Site,
}

impl Crew<'_> {
    pub(super) fn host(&self, machine: &Machine) -> Box<dyn Host> {
        self.supply.host(self.site, machine)
    }

    /// Those that have joined, and are not leaving.
    pub(super) fn members(&self) -> Vec<Machine> {
        self.site
            .machines()
            .into_iter()
            .filter(|it| it.role == Role::ControlPlane && it.phase == Phase::Running && !it.is_lost)
            .collect()
    }

    pub(super) async fn ask(&self, member: &Machine, path: &str) -> Result<String> {
        self.host(member)
            .run(Verb::Get {
                server: &server_of(member)?,
                path,
            })
            .await
    }

    /// Members and workers that have joined, and are not leaving. The oldest is first.
    pub(super) fn nodes(&self) -> Vec<Machine> {
        let is_running = |machine: &Machine| {
            machine.role.is_node() && machine.phase == Phase::Running && !machine.is_lost
        };
        self.site
            .machines()
            .into_iter()
            .filter(is_running)
            .collect()
    }

    pub(super) async fn on_each_node(
        &self,
        work: impl AsyncFn(&Machine, &dyn Host) -> Result<()>,
    ) -> Result<()> {
        let results = futures::stream::iter(self.nodes())
            .map(async |machine| work(&machine, &*self.host(&machine)).await);
        results
            .buffer_unordered(AT_ONCE)
            .fold(Ok(()), |first, next| ready(first.and(next)))
            .await
    }

    pub(super) async fn create(&self, api: &Client, machine: &Machine) -> Result<Made> {
        let (spec, endpoint, host) = (
            self.site.spec(),
            self.supply.open(self.site).await?,
            self.host(machine),
        );
        self.supply.acquire(self.site, machine).await?;
        host.run(Verb::Claim).await?;
        let mut packages = if machine.role.is_node() {
            NODE_PACKAGES.to_vec()
        } else {
            vec!["haproxy"]
        };
        packages
            .extend(files::holds_address(spec, &endpoint, machine.role).then_some("keepalived"));
        install_packages(&*host, &packages).await?;
        self.configure(&endpoint, machine).await?;
        if !machine.role.is_node() {
            return Ok(Made::default());
        }
        let is_first = self.members().is_empty() && machine.role == Role::ControlPlane;
        if host.run(Verb::HasJoined).await?.is_empty() {
            let etcd = self.etcd_for(machine).await?;
            self.prepare(machine, etcd.as_ref()).await?;
            let (facts, etcd) = (Facts::of(&*host).await?, etcd.map(|etcd| etcd.version));
            if is_first && let Some(etcd) = &etcd {
                let config = config::init(spec, &endpoint, machine, &facts, etcd)?;
                // The config comes last: without the keys, kubeadm would make its own.
                let files = files::pack(&Vec::from_iter(
                    Keys::of(self.site)?.files().into_iter().chain(config),
                ))?;
                host.run(Verb::Init { files: &files }).await?;
            } else {
                self.join(api, &endpoint, machine, &facts, etcd.as_ref())
                    .await?;
            }
        } else if !is_registered(api, machine).await? {
            // A kubelet registers its Node only when it starts.
            host.run(Verb::RestartKubelet).await?;
        }
        // A join can end before the kubelet has registered.
        let late = || Error::Timeout(format!("{} to register", machine.name));
        persist(async || {
            is_registered(api, machine)
                .await?
                .then_some(())
                .ok_or_else(late)
        })
        .await?;
        // kubeadm's reset takes some of careen's files along, if it had to start over.
        self.configure(&endpoint, machine).await?;
        if is_first {
            addons::set_up_dns(api).await?;
            addons::apply(spec, &*host, &server_of(machine)?).await?;
        }
        let (nodes, marks) = (Resource::NODES, machine.marks());
        patiently(|| api.update(&nodes, &machine.name, |node| marks.put_on(node))).await?;
        self.describe(machine).await
    }

    /// A member gets exactly what the others run, and a worker none.
    async fn etcd_for(&self, machine: &Machine) -> Result<Option<Etcd>> {
        if machine.role != Role::ControlPlane {
            return Ok(None);
        }
        Ok(Some(match self.running_etcd().await? {
            Some(version) => find_etcd(&version).await?,
            None => programs_of(machine.version).await?.etcd()?,
        }))
    }

    async fn join(
        &self,
        api: &Client,
        endpoint: &Endpoint,
        machine: &Machine,
        facts: &Facts,
        etcd: Option<&semver::Version>,
    ) -> Result<()> {
        // What an earlier try has left would make this one fail.
        if let Some(etcd) = etcd {
            self.leave_etcd(machine).await?;
            addons::tell_kubeadm(api, "/etcd/local/imageTag", &etcd_tag(etcd)).await?;
        }
        delete(api, &Resource::NODES, &machine.name).await?;

        let mut random = [0; 11];
        getrandom::fill(&mut random).doing("make a token")?;
        let digits: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        let ((id, secret), secrets) = (
            digits.split_at(6),
            Resource::new("", "v1", "secrets").in_namespace("kube-system"),
        );
        let name = format!("bootstrap-token-{id}");
        let token = json!({ "metadata": { "name": name }, "type": "bootstrap.kubernetes.io/token", "stringData": {
            "token-id": id, "token-secret": secret,
            "expiration": format!("{:.0}", api.now() + SignedDuration::from_mins(30)),
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        }});
        match patiently(|| api.create::<IgnoredAny>(&secrets, &token)).await {
            Err(error) if !error.is_conflict() => return Err(error.into()),
            _ => {}
        }
        let keys = Keys::of(self.site)?;
        let mut files = config::join(
            self.site.spec(),
            endpoint,
            machine,
            facts,
            keys.cluster.certificate(),
            &format!("{id}.{secret}"),
            etcd,
        )?;
        files.extend(
            keys.files()
                .into_iter()
                .filter(|_| machine.role == Role::ControlPlane),
        );
        let joined = self
            .host(machine)
            .run(Verb::Join {
                files: &files::pack(&files)?,
            })
            .await;
        joined.and(delete(api, &secrets, &name).await)
    }

    pub(super) async fn configure(&self, endpoint: &Endpoint, machine: &Machine) -> Result<()> {
        let files = files::pack(&files::for_host(
            self.site.spec(),
            endpoint,
            machine,
            &self.site.machines(),
        )?)?;
        self.host(machine)
            .run(Verb::Configure {
                address: machine.place()?.address,
                files: &files,
            })
            .await
            .map(drop)
    }

    async fn prepare(&self, machine: &Machine, etcd: Option<&Etcd>) -> Result<()> {
        let host = self.host(machine);
        host.run(Verb::Prepare).await?;
        for software in [Software::kubernetes(machine.version, machine.role).await?]
            .into_iter()
            .chain(etcd.map(Software::etcd))
        {
            software.deliver(&*host).await?;
            software.install(&*host).await?;
        }
        // In mid-upgrade, kube-proxy and CoreDNS are still at the old version.
        if let Some(oldest) = self
            .members()
            .iter()
            .map(|member| member.version)
            .min()
            .filter(|it| *it != machine.version)
        {
            Software::kubernetes(oldest, Role::LinuxWorker)
                .await?
                .deliver(&*host)
                .await?;
        }
        for archive in self.site.image_archives() {
            host.run(Verb::LoadImages(&archive)).await?;
        }
        Ok(())
    }

    async fn upgrade(&self, machine: &Machine, version: Version) -> Result<()> {
        let (host, is_member) = (self.host(machine), machine.role == Role::ControlPlane);
        if is_member {
            // kubeadm moves kube-proxy and CoreDNS to the new version on every node, along with the last member.
            let software = Software::kubernetes(version, Role::LinuxWorker).await?;
            self.on_each_node(async |_, host| software.deliver(host).await.map(drop))
                .await?;
        }
        Software::kubernetes(version, machine.role)
            .await?
            .deliver(&*host)
            .await?;
        let config = &config::upgrade(version);
        let is_first = is_member
            && self
                .members()
                .iter()
                .all(|member| member.version != version);
        let verb = if is_first {
            Verb::UpgradeCluster { version, config }
        } else {
            Verb::UpgradeNode { version, config }
        };
        host.run(verb).await.map(drop)
    }

    pub(super) async fn renew(&self, machine: &Machine, version: Version) -> Result<Made> {
        if machine.version != version {
            self.upgrade(machine, version).await?;
        }
        if machine.renews_certificates {
            self.host(machine).run(Verb::RenewCertificates).await?;
        }
        if machine.role == Role::ControlPlane {
            persist(async || self.ask(machine, "/readyz").await).await?;
        }
        self.describe(machine).await
    }

    async fn describe(&self, machine: &Machine) -> Result<Made> {
        if machine.role != Role::ControlPlane {
            return Ok(Made::default());
        }
        let report: Value = self
            .host(machine)
            .run(Verb::CertificateExpiry)
            .await?
            .parse()
            .doing("read when certificates expire")?;
        // Only the first member has super-admin.conf.
        let certificates = report["certificates"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["missing"] != true);
        Ok(Made {
            api: Some(server_of(machine)?),
            certificates_expire: certificates
                .filter_map(|it| it["expirationDate"].as_str()?.parse().ok())
                .min(),
        })
    }
}

/// The URL of a member's own API server.
pub(super) fn server_of(member: &Machine) -> Result<String> {
    Ok(format!("https://{}:{API_PORT}", member.place()?.address))
}

async fn is_registered(api: &Client, machine: &Machine) -> Result<bool> {
    let nodes = Resource::NODES;
    Ok(patiently(|| api.find::<IgnoredAny>(&nodes, &machine.name))
        .await?
        .is_some())
}
