//! Finds the fields of a spec that a kubeadm cluster cannot have.

use std::path::Path;

use careen_bootstrap::Lookup;

use super::{addons, releases::Release};
use crate::{
    providers::binaries::check_available,
    spec::{Problem, ProviderName, Role, Spec},
};

pub(super) async fn review_version(spec: &Spec) -> Option<Problem> {
    let version = spec.version;
    let release = match Release::of(version) {
        Ok(release) => release,
        Err(message) => return Some(Problem::at("spec.version", message)),
    };
    let has_cgroup_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    if release.needs_cgroup_v2 && spec.provider == ProviderName::Local && !has_cgroup_v2 {
        let message = format!("this machine has cgroup v1, and {version} needs cgroup v2");
        return Some(Problem::at("spec.version", message));
    }
    check_available(&Lookup::for_nodes(&version.to_string())).await
}

pub(super) fn review_fields(spec: &Spec) -> Vec<Problem> {
    let mut problems = addons::review(spec);
    let mut refuse =
        |field: &str, message: &str| problems.push(Problem::at(format!("spec.{field}"), message));
    if spec.cri != "containerd" {
        refuse(
            "cri",
            &format!("careen sets up containerd, and not {:?}", spec.cri),
        );
    }
    for (index, pool) in spec.node_pools.iter().enumerate() {
        match pool.role {
            Role::WindowsWorker => refuse(
                &format!("nodePools[{index}].type"),
                "this provider sets up its nodes with systemd and a shell, which Windows does not have",
            ),
            Role::LoadBalancer if pool.replicas == 0 => refuse(
                &format!("nodePools[{index}].replicas"),
                "the API is behind this pool, so it needs a machine",
            ),
            _ => {}
        }
    }
    if let Some(key) = &spec.ssh_public_key
        && !is_public_key(key.expose().trim())
    {
        refuse("sshPublicKey", "expected one line, as in an id_ed25519.pub");
    }
    if let Some(registry) = &spec.container_registry
        && !is_host_and_port(registry.host())
    {
        refuse(
            "containerRegistry.name",
            "expected a host, perhaps with a port, and with http:// if it has no TLS",
        );
    }
    if spec.network.load_balancer_mac.is_some() && spec.network.load_balancer_vip.is_none() {
        refuse("network.loadBalancerMac", "it needs a loadBalancerVip");
    }
    problems
}

fn is_public_key(text: &str) -> bool {
    let prefixes = ["ssh-", "ecdsa-", "sk-"];
    !text.contains('\n') && prefixes.iter().any(|prefix| text.starts_with(prefix))
}

fn is_host_and_port(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-:".contains(c);
    text.starts_with(char::is_alphanumeric) && text.chars().all(is_allowed)
}
