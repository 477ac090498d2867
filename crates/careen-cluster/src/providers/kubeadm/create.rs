//! Makes a machine of a host: installs its software, and runs `kubeadm init` or `kubeadm join`.

use careen_bootstrap::Etcd;
use careen_kube::{Client, Resource, patiently};
use jiff::SignedDuration;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    addons,
    archive::pack,
    bootstrapper::Bootstrapper,
    command::HostCommand,
    config,
    endpoint::{Endpoint, server_of},
    facts::Facts,
    files,
    keys::Keys,
    retry::retry,
    software::{Software, binaries_of, etcd_tag, find_etcd, install_packages},
};
use crate::{
    api::delete,
    digest::hex,
    error::{Doing, Error, Result},
    machine::Machine,
    providers::provider::Provisioned,
    spec::{Role, Spec},
};

const NODE_PACKAGES: [&str; 6] = [
    "containerd",
    "containernetworking-plugins",
    "iptables",
    "conntrack",
    "iproute2",
    "busybox-static",
];

impl Bootstrapper<'_> {
    pub(super) async fn create(&self, api: &Client, machine: &Machine) -> Result<Provisioned> {
        let spec = self.context.spec();
        let endpoint = self.source.open(self.context).await?;
        let host = self.host(machine);
        self.source.acquire(self.context, machine).await?;
        host.run(HostCommand::Claim).await?;
        install_packages(&*host, &packages_for(spec, &endpoint, machine.role)).await?;
        self.configure(&endpoint, machine).await?;
        if !machine.role.is_node() {
            return Ok(Provisioned::default());
        }

        let is_first = self.members().is_empty() && machine.role == Role::ControlPlane;
        let has_joined = !host.run(HostCommand::HasJoined).await?.is_empty();
        if !has_joined {
            let etcd = self.etcd_for(machine).await?;
            self.prepare(machine, etcd.as_ref()).await?;
            let facts = Facts::of(&*host).await?;
            match etcd.as_ref().map(|etcd| &etcd.version) {
                Some(etcd) if is_first => self.init(&endpoint, machine, &facts, etcd).await?,
                etcd => self.join(api, &endpoint, machine, &facts, etcd).await?,
            }
        } else if !is_registered(api, machine).await? {
            // A kubelet registers its Node only when it starts.
            host.run(HostCommand::RestartKubelet).await?;
        }
        // A join can end before the kubelet has registered.
        wait_until_registered(api, machine).await?;

        // If kubeadm had to start over, its reset has removed some of careen's files.
        self.configure(&endpoint, machine).await?;
        if is_first {
            addons::set_up_dns(api).await?;
            addons::apply(spec, &*host, &server_of(machine)?).await?;
        }
        let nodes = Resource::NODES;
        let settings = machine.node_settings();
        patiently(|| api.update(&nodes, &machine.name, |node| settings.add_to(node))).await?;
        self.describe(machine).await
    }

    async fn init(
        &self,
        endpoint: &Endpoint,
        machine: &Machine,
        facts: &Facts,
        etcd: &semver::Version,
    ) -> Result<()> {
        let config = config::init(self.context.spec(), endpoint, machine, facts, etcd)?;
        // The config is unpacked last: with it but without the keys, kubeadm would make its own.
        let mut files = Keys::of(self.context)?.files();
        files.extend(config);
        let files = &pack(&files)?;
        self.host(machine).run(HostCommand::Init { files }).await?;
        Ok(())
    }

    /// A member gets exactly the etcd that the others run, and a worker gets none.
    async fn etcd_for(&self, machine: &Machine) -> Result<Option<Etcd>> {
        if machine.role != Role::ControlPlane {
            return Ok(None);
        }
        Ok(Some(match self.running_etcd().await? {
            Some(version) => find_etcd(&version).await?,
            None => binaries_of(machine.version).await?.etcd()?,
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
        // An etcd member or a Node that an earlier try has left would make this one fail.
        if let Some(etcd) = etcd {
            self.leave_etcd(machine).await?;
            addons::set_kubeadm_config(api, "/etcd/local/imageTag", &etcd_tag(etcd)).await?;
        }
        delete(api, &Resource::NODES, &machine.name).await?;

        let token = BootstrapToken::create(api).await?;
        let keys = Keys::of(self.context)?;
        let spec = self.context.spec();
        let authority = keys.cluster.certificate();
        let mut files = config::join(spec, endpoint, machine, facts, authority, &token.text, etcd)?;
        if machine.role == Role::ControlPlane {
            files.extend(keys.files());
        }
        let files = &pack(&files)?;
        let joined = self.host(machine).run(HostCommand::Join { files }).await;
        let deleted = delete(api, &token_secrets(), &token.secret_name).await;
        joined.and(deleted)
    }

    /// Gives the host the binaries and images that kubeadm and the kubelet need.
    async fn prepare(&self, machine: &Machine, etcd: Option<&Etcd>) -> Result<()> {
        let host = self.host(machine);
        host.run(HostCommand::Prepare).await?;
        let mut wanted = vec![Software::kubernetes(machine.version, machine.role).await?];
        if let Some(etcd) = etcd {
            wanted.push(Software::etcd(etcd));
        }
        for software in wanted {
            software.deliver(&*host).await?;
            software.install(&*host).await?;
        }
        // In mid-upgrade, kube-proxy and CoreDNS are still at the old version.
        let oldest = self.members().iter().map(|member| member.version).min();
        if let Some(oldest) = oldest
            && oldest != machine.version
        {
            let software = Software::kubernetes(oldest, Role::LinuxWorker).await?;
            software.deliver(&*host).await?;
        }
        for archive in self.context.image_archives() {
            host.run(HostCommand::LoadImages(&archive)).await?;
        }
        Ok(())
    }
}

fn packages_for(spec: &Spec, endpoint: &Endpoint, role: Role) -> Vec<&'static str> {
    let mut packages = if role.is_node() {
        NODE_PACKAGES.to_vec()
    } else {
        vec!["haproxy"]
    };
    if files::holds_address(spec, endpoint, role) {
        packages.push("keepalived");
    }
    packages
}

/// A token that lets one node join, within half an hour.
struct BootstrapToken {
    secret_name: String,
    /// The token as kubeadm takes it: `ID.SECRET`.
    text: String,
}

fn token_secrets() -> Resource {
    Resource::SECRETS.in_namespace("kube-system")
}

impl BootstrapToken {
    async fn create(api: &Client) -> Result<Self> {
        let mut random = [0; 11];
        getrandom::fill(&mut random).doing("make a token")?;
        let digits = hex(&random);
        let (id, secret) = digits.split_at(6);
        let secret_name = format!("bootstrap-token-{id}");
        let expiration = api.now() + SignedDuration::from_mins(30);
        let object = json!({
            "metadata": { "name": secret_name },
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id,
                "token-secret": secret,
                "expiration": format!("{expiration:.0}"),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        });
        let secrets = token_secrets();
        match patiently(|| api.create::<IgnoredAny>(&secrets, &object)).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(Self {
                secret_name,
                text: format!("{id}.{secret}"),
            }),
        }
    }
}

async fn is_registered(api: &Client, machine: &Machine) -> Result<bool> {
    let nodes = Resource::NODES;
    let node = patiently(|| api.find::<IgnoredAny>(&nodes, &machine.name)).await?;
    Ok(node.is_some())
}

async fn wait_until_registered(api: &Client, machine: &Machine) -> Result<()> {
    retry(async || {
        if is_registered(api, machine).await? {
            Ok(())
        } else {
            Err(Error::Timeout(format!("{} to register", machine.name)))
        }
    })
    .await
}
