//! The files that careen keeps on a host, as they follow from the spec and the machines. No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;
use serde_json::json;

use super::{
    archive::File,
    endpoint::{API_PORT, Endpoint},
    images::SANDBOX,
};
use crate::{
    error::{Doing, Result},
    machine::{Machine, Phase, Placement},
    spec::{Role, Spec},
};

const KUBELET_UNIT: &str = "[Unit]
Description=The Kubernetes node agent
Wants=network-online.target
After=network-online.target containerd.service careen-network.service
ConditionPathExists=/var/lib/kubelet/config.yaml
StartLimitIntervalSec=0

[Service]
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
";

/// The command is in a drop-in, so that it comes after the one that kubeadm's package leaves
/// behind. Swap that was only turned off is back after a reboot: the kubelet then starts all the
/// same.
const KUBELET_DROP_IN: &str = "[Unit]
ConditionPathExists=!/etc/careen/fenced

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --fail-swap-on=false $KUBELET_KUBEADM_ARGS
";

const KEEPALIVED_DROP_IN: &str = "[Unit]
ConditionPathExists=!/etc/careen/fenced
";

const IMAGES_UNIT: &str = "[Unit]
Description=Imports careen's images again when they are missing
After=containerd.service

[Service]
ExecStart=/bin/sh -c 'while :; do sh /etc/careen/images.sh && sleep 25; sleep 5; done'

[Install]
WantedBy=multi-user.target
";

const FENCE_UNIT: &str = "[Unit]
Description=Stops this member if a restore has left it out
Wants=network-online.target
After=network-online.target
Before=kubelet.service keepalived.service

[Service]
ExecStartPre=-/bin/sh /etc/careen/fence.sh
ExecStart=/bin/sh -c 'while sleep 10; do sh /etc/careen/fence.sh; done'

[Install]
WantedBy=multi-user.target
";

const NETWORK_UNIT: &str = "[Unit]
Description=Routes and kernel settings for pods
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStartPre=/bin/sh /etc/careen/network.sh
# Network managers and firewalls drop what they have not set up themselves.
ExecStart=/bin/sh -c 'while sleep 10; do sh /etc/careen/network.sh; done'
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
";

fn pod_range(spec: &Spec, place: &Placement) -> Option<Ipv4Net> {
    spec.network
        .pod_cidr
        .trunc()
        .subnets(24)
        .ok()?
        .nth(place.slot as usize)
}

/// The load balancers hold the API's address if there are any, and otherwise the members do.
pub(super) fn holds_address(spec: &Spec, endpoint: &Endpoint, role: Role) -> bool {
    let holders = if spec.has_load_balancer() {
        Role::LoadBalancer
    } else {
        Role::ControlPlane
    };
    endpoint.floats && role == holders
}

pub(super) fn for_host(
    spec: &Spec,
    endpoint: &Endpoint,
    machine: &Machine,
    machines: &[Machine],
) -> Result<Vec<File>> {
    let key = spec
        .ssh_public_key
        .as_ref()
        .map_or("", |key| key.expose().trim());
    let mut files = vec![File::secret("/etc/careen/ssh-key", key)];
    if holds_address(spec, endpoint, machine.role) {
        files.push(File::new(
            "/etc/careen/keepalived.conf",
            keepalived(spec, endpoint),
        ));
        files.push(File::new(
            "/etc/systemd/system/keepalived.service.d/99-careen.conf",
            KEEPALIVED_DROP_IN,
        ));
        // keepalived keeps the address on a host where this succeeds.
        let probe = format!(
            "#!/bin/sh\nexec {}\n",
            match machine.role {
                Role::LoadBalancer => "systemctl is-active --quiet haproxy".to_owned(),
                _ => format!(
                    "/usr/local/bin/kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://{}:{API_PORT} get --raw /readyz",
                    machine.placement()?.address
                ),
            }
        );
        files.push(File::script("/etc/careen/is-serving", probe));
    }
    if machine.role == Role::LoadBalancer {
        files.push(File::new("/etc/careen/haproxy.cfg", haproxy(machines)));
        return Ok(files);
    }
    files.extend([
        File::new("/etc/systemd/system/kubelet.service", KUBELET_UNIT),
        File::new("/etc/systemd/system/careen-network.service", NETWORK_UNIT),
        File::new(
            "/etc/systemd/system/kubelet.service.d/99-careen.conf",
            KUBELET_DROP_IN,
        ),
        File::new("/etc/systemd/system/careen-images.service", IMAGES_UNIT),
        images_script(),
        File::new(
            "/etc/careen/network.sh",
            include_str!("services/network.sh"),
        ),
        File::new("/etc/careen/containerd.toml", containerd(spec)),
    ]);
    if machine.role == Role::ControlPlane {
        files.extend(fence(machine, machines));
    }
    files.extend(network(spec, machine, machines)?);
    files.extend(registry(spec));
    Ok(files)
}

pub(super) fn images_script() -> File {
    File::new("/etc/careen/images.sh", include_str!("services/images.sh"))
}

fn fence(member: &Machine, machines: &[Machine]) -> [File; 3] {
    let others = machines
        .iter()
        .filter(|other| other.role == Role::ControlPlane && other.name != member.name);
    let servers = others.filter_map(|other| {
        Some(format!(
            "https://{}:{API_PORT}\n",
            other.place.as_ref()?.address
        ))
    });
    [
        File::new("/etc/systemd/system/careen-fence.service", FENCE_UNIT),
        File::new("/etc/careen/fence.sh", include_str!("services/fence.sh")),
        File::new(
            "/etc/careen/members",
            format!("{}\n{}", member.name, servers.collect::<String>()),
        ),
    ]
}

/// The built-in network is a bridge on each node, and a route to every other node's.
fn network(spec: &Spec, machine: &Machine, machines: &[Machine]) -> Result<Vec<File>> {
    if !spec.network.is_built_in() {
        return Ok(vec![File::new("/etc/careen/routes", "none\n")]);
    }
    let others = machines.iter().filter(|other| {
        other.role.is_node() && other.phase != Phase::Removing && other.name != machine.name
    });
    let routes = others
        .filter_map(|other| other.place.as_ref())
        .filter_map(|it| Some(format!("{} {}\n", pod_range(spec, it)?, it.address)));
    let range = pod_range(spec, machine.placement()?)
        .ok_or("podCidr is full")
        .doing("find a range for a node's pods")?;
    let bridge = json!({
        "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
        "ipam": { "type": "host-local", "ranges": [[{ "subnet": range }]] },
    });
    let ports = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
    Ok(vec![
        File::new(
            "/etc/careen/routes",
            format!(
                "{}\n{}",
                spec.network.pod_cidr.trunc(),
                routes.collect::<String>()
            ),
        ),
        File::new(
            "/etc/cni/net.d/10-careen.conflist",
            json!({ "cniVersion": "0.4.0", "name": "careen", "plugins": [bridge, ports] }),
        ),
    ])
}

fn containerd(spec: &Spec) -> String {
    // Debian's plugins are in the first, and other networks bring theirs to the second.
    let plugins = if spec.network.is_built_in() {
        "/usr/lib/cni"
    } else {
        "/opt/cni/bin"
    };
    format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX}"
restrict_oom_score_adj = @RESTRICTED@
cni.bin_dir = "{plugins}"
registry.config_path = "/etc/careen/registries"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"#
    )
}

fn registry(spec: &Spec) -> Vec<File> {
    const LOGINS: &str = "/var/lib/kubelet/config.json";
    let Some(registry) = &spec.container_registry else {
        return vec![File::secret(LOGINS, r#"{"auths":{}}"#)];
    };
    let login = BASE64_STANDARD.encode(format!(
        "{}:{}",
        registry.username.expose(),
        registry.password.expose()
    ));
    let scheme = if registry.name.starts_with("http://") {
        "http"
    } else {
        "https"
    };
    let host = registry.host();
    vec![
        File::secret(LOGINS, json!({ "auths": { host: { "auth": login } } })),
        File::new(
            format!("/etc/careen/registries/{host}/hosts.toml"),
            format!("[host.\"{scheme}://{host}\"]\n"),
        ),
    ]
}

fn haproxy(machines: &[Machine]) -> String {
    let members = machines
        .iter()
        .filter(|machine| machine.role == Role::ControlPlane && machine.phase != Phase::Removing);
    let servers = members.filter_map(|member| {
        Some(format!(
            "    server {} {}:{API_PORT}\n",
            member.name,
            member.place.as_ref()?.address
        ))
    });
    format!(
        "global
    user haproxy
    group haproxy
    chroot /var/lib/haproxy
    maxconn 4000
    hard-stop-after 1m
listen kubernetes
    mode tcp
    bind :{API_PORT}
    timeout connect 1s
    timeout client 1h
    timeout server 1h
    option redispatch 1
    option httpchk GET /readyz
    default-server check check-ssl verify none inter 1s fall 2 rise 1 on-marked-down shutdown-sessions
{}",
        servers.collect::<String>()
    )
}

fn keepalived(spec: &Spec, endpoint: &Endpoint) -> String {
    let address = endpoint.address;
    let [.., last] = endpoint.address.octets();
    let mac = spec.network.load_balancer_mac.as_ref().map(|mac| {
        format!(
            "use_vmac careen-vip {}\n    vmac_xmit_base",
            mac.replace('-', ":")
        )
    });
    // A failing probe only lowers the priority: the first member needs the address before it
    // serves.
    format!(
        "global_defs {{
    vrrp_version 3
    script_user root
    enable_script_security
}}
vrrp_script serving {{
    script /etc/careen/is-serving
    interval 2
    timeout 10
    weight -50
    init_fail
}}
vrrp_instance careen {{
    interface @INTERFACE@
    virtual_router_id {}
    advert_int 0.5
    {}
    virtual_ipaddress {{
        {address}
    }}
    track_script {{
        serving
    }}
}}
",
        last.max(1),
        mac.unwrap_or_default(),
    )
}
