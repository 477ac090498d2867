//! The bootstrap's steps: prepare a host, init, join, upgrade.

use std::{fs, path::Path};

use careen_kube::{Client, Resource, patiently};
use careen_sandbox::{Lookup, Programs};
use futures::{StreamExt, future::ready};
use jiff::SignedDuration;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{API_PORT, Endpoint, Facts, Supply, addons, config, files, keys::Keys, persist};
use crate::{
    Error, Result, Role, Version,
    error::Doing,
    nodes::delete,
    providers::{
        Made, Site,
        host::{Host, Input},
    },
    record::{Machine, Phase},
};

const AT_ONCE: usize = 8;
const NODE_PACKAGES: [&str; 6] =
    ["containerd", "containernetworking-plugins", "iptables", "conntrack", "iproute2", "busybox-static"];
const NODE_PROGRAMS: [&str; 4] = ["kubeadm", "kubelet", "kube-proxy", "coredns"];
const MEMBER_PROGRAMS: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "etcd", "etcdctl"];
const NODE_IMAGES: [&str; 3] = ["pause", "kube-proxy", "coredns"];
const MEMBER_IMAGES: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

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
        let server = format!("--server=https://{}:{API_PORT}", member.place()?.address);
        self.host(member).run(&["kubectl_here", &server, "--request-timeout=10s", "get", "--raw", path]).await
    }

    pub(super) async fn on_each_node(&self, work: impl AsyncFn(&dyn Host) -> Result<()>) -> Result<()> {
        let nodes = self
            .site
            .machines()
            .into_iter()
            .filter(|machine| machine.role.is_node() && machine.phase == Phase::Running && !machine.is_lost);
        let results = futures::stream::iter(nodes).map(async |machine| work(&*self.host(&machine)).await);
        results.buffer_unordered(AT_ONCE).fold(Ok(()), |first, next| ready(first.and(next))).await
    }

    pub(super) async fn create(&self, api: &Client, machine: &Machine) -> Result<Made> {
        let (spec, endpoint, host) = (self.site.spec(), self.supply.open(self.site).await?, self.host(machine));
        self.supply.acquire(self.site, machine).await?;
        host.run(&["claim"]).await?;
        let mut packages = if machine.role.is_node() { NODE_PACKAGES.to_vec() } else { vec!["haproxy"] };
        packages.extend(files::holds_address(spec, &endpoint, machine.role).then_some("keepalived"));
        install(&*host, &packages).await?;
        self.configure(&endpoint, machine).await?;
        if !machine.role.is_node() {
            return Ok(Made::default());
        }
        let is_first = self.members().is_empty() && machine.role == Role::ControlPlane;
        if host.run(&["has_joined"]).await?.is_empty() {
            self.prepare(machine).await?;
            let facts = Facts::of(&*host).await?;
            if is_first {
                let config = config::init(spec, &endpoint, machine, &facts, &self.etcd_tag(machine.version).await?)?;
                // The config comes last: without the keys, kubeadm would make its own.
                let files = files::pack(&Vec::from_iter(Keys::of(self.site)?.files().into_iter().chain(config)))?;
                host.feed(&["bootstrap", "init", "--skip-token-print"], Input::Bytes(&files)).await?;
            } else {
                self.join(api, &endpoint, machine, &facts).await?;
            }
        } else if !is_registered(api, machine).await? {
            // A kubelet registers its Node only when it starts.
            host.run(&["restart_kubelet"]).await?;
        }
        // A join can end before the kubelet has registered.
        let late = || Error::Timeout(format!("{} to register", machine.name));
        persist(async || is_registered(api, machine).await?.then_some(()).ok_or_else(late)).await?;
        // kubeadm's reset takes some of careen's files along, if it had to start over.
        self.configure(&endpoint, machine).await?;
        if is_first {
            addons::set_up_dns(api).await?;
            addons::apply(spec, &*host).await?;
        }
        let (nodes, marks) = (Resource::NODES, machine.marks());
        patiently(|| api.update(&nodes, &machine.name, |node| marks.put_on(node))).await?;
        self.describe(machine).await
    }

    async fn join(&self, api: &Client, endpoint: &Endpoint, machine: &Machine, facts: &Facts) -> Result<()> {
        // What an earlier try has left would make this one fail.
        if machine.role == Role::ControlPlane {
            self.leave_etcd(machine).await?;
        }
        delete(api, &Resource::NODES, &machine.name).await?;

        let mut random = [0; 11];
        getrandom::fill(&mut random).doing("make a token")?;
        let digits: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        let ((id, secret), secrets) =
            (digits.split_at(6), Resource::new("", "v1", "secrets").in_namespace("kube-system"));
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
        )?;
        files.extend(keys.files().into_iter().filter(|_| machine.role == Role::ControlPlane));
        let joined = self.host(machine).feed(&["bootstrap", "join"], Input::Bytes(&files::pack(&files)?)).await;
        joined.and(delete(api, &secrets, &name).await)
    }

    pub(super) async fn configure(&self, endpoint: &Endpoint, machine: &Machine) -> Result<()> {
        let files = files::pack(&files::for_host(self.site.spec(), endpoint, machine, &self.site.machines())?)?;
        self.host(machine)
            .feed(&["configure", &machine.place()?.address.to_string()], Input::Bytes(&files))
            .await
            .map(drop)
    }

    /// Uploads what the host lacks, and has it build these images from that.
    async fn supply(&self, host: &dyn Host, version: Version, programs: &[&str], images: &[&str]) -> Result<()> {
        let here = programs_of(version).await?;
        upload(host, &Vec::from_iter(programs.iter().map(|name| (format!("{version}/{name}"), here.path(name)))))
            .await?;
        let (version, etcd_tag) = (version.to_string(), self.etcd_tag(version).await?);
        host.run(&[&["images", &version, &etcd_tag], images].concat()).await.map(drop)
    }

    async fn prepare(&self, machine: &Machine) -> Result<()> {
        let host = self.host(machine);
        host.run(&["prepare"]).await?;
        let (programs, images) = match machine.role {
            Role::ControlPlane => (
                [&NODE_PROGRAMS[..], &MEMBER_PROGRAMS].concat(),
                [&NODE_IMAGES[..], &MEMBER_IMAGES, &["etcd"]].concat(),
            ),
            _ => (NODE_PROGRAMS.to_vec(), NODE_IMAGES.to_vec()),
        };
        self.supply(&*host, machine.version, &programs, &images).await?;
        // In mid-upgrade, kube-proxy and CoreDNS are still at the old version.
        if let Some(oldest) =
            self.members().iter().map(|member| member.version).min().filter(|it| *it != machine.version)
        {
            self.supply(&*host, oldest, &NODE_PROGRAMS, &NODE_IMAGES).await?;
        }
        for archive in self.site.image_archives() {
            host.feed(&["load"], Input::File(&archive)).await?;
        }
        host.run(&["link_programs", &machine.version.to_string()]).await.map(drop)
    }

    async fn upgrade(&self, machine: &Machine, version: Version) -> Result<()> {
        let (host, is_member) = (self.host(machine), machine.role == Role::ControlPlane);
        if is_member {
            // kubeadm moves kube-proxy and CoreDNS to the new version on every node, along with the last member.
            self.on_each_node(async |host| self.supply(host, version, &NODE_PROGRAMS, &NODE_IMAGES).await).await?;
            self.supply(&*host, version, &MEMBER_PROGRAMS, &MEMBER_IMAGES).await?;
        } else {
            self.supply(&*host, version, &NODE_PROGRAMS, &NODE_IMAGES).await?;
        }
        let is_first = is_member && self.members().iter().all(|member| member.version != version);
        let words = ["upgrade", &version.to_string(), if is_first { "apply" } else { "node" }];
        host.feed(&words, Input::Bytes(config::upgrade(version).as_bytes())).await.map(drop)
    }

    /// The cluster keeps the etcd that it began with.
    async fn etcd_tag(&self, version: Version) -> Result<String> {
        let file = self.site.folder.join(super::keys::ETCD_TAG);
        if let Ok(tag) = fs::read_to_string(&file) {
            return Ok(tag);
        }
        let output =
            tokio::process::Command::new(programs_of(version).await?.path("etcd")).arg("--version").output().await;
        let printed = String::from_utf8_lossy(&output.doing("run etcd")?.stdout).into_owned();
        let tag =
            format!("{}-0", printed.split_whitespace().nth(2).ok_or("it prints none").doing("tell etcd's version")?);
        super::keys::write_privately(&file, tag.as_bytes()).map(|()| tag)
    }

    pub(super) async fn renew(&self, machine: &Machine, version: Version) -> Result<Made> {
        if machine.version != version {
            self.upgrade(machine, version).await?;
        }
        if machine.renews_certificates {
            self.host(machine).run(&["renew"]).await?;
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
        let report: Value =
            self.host(machine).run(&["expiry"]).await?.parse().doing("read when certificates expire")?;
        // Only the first member has super-admin.conf.
        let certificates = report["certificates"].as_array().into_iter().flatten().filter(|it| it["missing"] != true);
        Ok(Made {
            api: Some(format!("https://{}:{API_PORT}", machine.place()?.address)),
            certificates_expire: certificates.filter_map(|it| it["expirationDate"].as_str()?.parse().ok()).min(),
        })
    }
}

async fn programs_of(version: Version) -> Result<Programs> {
    Ok(Programs::find(&Lookup::for_nodes(&version.to_string()), |_| {}).await?)
}

async fn is_registered(api: &Client, machine: &Machine) -> Result<bool> {
    let nodes = Resource::NODES;
    Ok(patiently(|| api.find::<IgnoredAny>(&nodes, &machine.name)).await?.is_some())
}

/// Each is a name in the host's cache, and a file here.
async fn upload(host: &dyn Host, files: &[(String, impl AsRef<Path>)]) -> Result<()> {
    let words: Vec<_> = ["missing"].into_iter().chain(files.iter().map(|(name, _)| name.as_str())).collect();
    let missing = host.run(&words).await?;
    for (name, path) in files.iter().filter(|(name, _)| missing.lines().any(|line| line == name)) {
        let size = fs::metadata(path).doing(format_args!("read {}", path.as_ref().display()))?.len();
        host.feed(&["upload", name, &size.to_string()], Input::File(path.as_ref())).await?;
    }
    Ok(())
}

/// For a host with no way to its distribution, the user puts the packages into a folder.
async fn install(host: &dyn Host, packages: &[&str]) -> Result<()> {
    if host.run(&[&["lacks"], packages].concat()).await?.is_empty() {
        return Ok(());
    }
    if let Some(folder) = std::env::var_os("CAREEN_PACKAGES") {
        let entries = fs::read_dir(&folder).doing(format_args!("read {}", folder.display()))?.flatten();
        let named = entries.map(|entry| (format!("packages/{}", entry.file_name().display()), entry.path()));
        upload(host, &Vec::from_iter(named.filter(|(name, _)| name.ends_with(".deb")))).await?;
    }
    host.run(&[&["install_packages"], packages].concat()).await.map(drop)
}
