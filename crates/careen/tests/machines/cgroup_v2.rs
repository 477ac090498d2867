//! A machine of `local` on cgroup v2, whatever this machine has: on Debian's stock kernel and systemd, under QEMU.
//!
//! The test copies its own program into the guest, and runs there a second time.

use std::{env, fs, net::SocketAddrV4, path::Path, process::Command};

use careen_bootstrap::{Binaries, HostSpec, Lookup, NamespaceHosts, Network, Supervisor};
use serde_json::json;

use crate::{
    eventually,
    process::{CAREEN, Finished, Running},
    programs::{on_path, or_skip},
    rig::{Bay, on},
};

const TEST: &str = "cgroup_v2::a_machine_runs_containers_under_stock_systemd_by_hand";
const NODE: &str = "node";
/// containerd is masked, because its own unit would have systemd turn on cpuset at the root.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 systemd.mask=containerd.service systemd.run=/run-test \
                                systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force";
/// With runc's systemd driver, as the kubelet has it. A name and a command follow.
const RUN_CONTAINER: &str =
    "ctr run --null-io --runc-systemd-cgroup --memory-limit 33554432 --rootfs";

#[tokio::test]
#[ignore = "too long for CI, and needs QEMU"]
async fn a_machine_runs_containers_under_stock_systemd_by_hand() {
    if env::var_os("IS_QEMU_GUEST").is_some() {
        in_the_guest().await
    } else {
        boot_the_guest().await
    }
}

async fn boot_the_guest() {
    let Some(qemu) = or_skip("qemu-system-x86_64", on_path("qemu-system-x86_64")) else {
        return;
    };
    // The guest runs programs that were linked here, and its kernel comes from this machine's apt.
    let is_debian_12 =
        fs::read_to_string("/etc/debian_version").is_ok_and(|version| version.starts_with("12."));
    let Some(()) = or_skip(
        "Debian 12 on x86-64",
        (is_debian_12 && cfg!(target_arch = "x86_64")).then_some(()),
    ) else {
        return;
    };
    let Some(bay) = Bay::take_alone().await else {
        return;
    };
    let kubelet = Binaries::find(&Lookup::for_test_nodes(Lookup::DEFAULT_VERSION), |_| {})
        .await
        .unwrap()
        .path("kubelet");

    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = tempfile::tempdir_in(scratch).unwrap();
    let mut build = Command::new("sh");
    build
        .current_dir(&folder)
        .args(["-c", include_str!("cgroup_v2.sh"), "cgroup_v2.sh"]);
    build
        .arg(&bay.tree)
        .arg(scratch.join("kernels"))
        .arg(CAREEN)
        .arg(kubelet);
    build.arg(env::current_exe().unwrap()).arg(TEST);
    Running::start(&mut build).finish().await.exits(0);

    let mut guest = Command::new(qemu);
    guest
        .current_dir(&folder)
        .args("-accel tcg -smp 1 -m 2G -nodefaults -nic none -no-reboot".split(' '));
    // The guest's clock counts instructions, so a busy machine cannot make anything in it time out.
    guest.args("-icount shift=0 -display none -serial stdio".split(' '));
    guest.args(
        "-kernel vmlinuz -initrd initrd -drive file=disk,format=raw,if=virtio,cache=unsafe"
            .split(' '),
    );
    guest.args(["-append", KERNEL_ARGUMENTS]);
    Running::start(&mut guest)
        .finish()
        .await
        .exits(0)
        .says("test result: ok. 1 passed");
}

async fn in_the_guest() {
    let before = cgroups_and_units().await;
    assert!(
        !before.contains("cpuset"),
        "stock systemd leaves cpuset off:\n{before}"
    );
    let namespaces = open_namespaces().await;
    assert_missing_controllers_are_named(&namespaces).await;

    boot(&namespaces).await.unwrap();
    assert_controllers_and_limits(&namespaces).await;
    let boot_id = async || {
        on(&namespaces, NODE, "cat /proc/sys/kernel/random/boot_id")
            .await
            .exits(0)
            .stdout
    };
    let first_boot = boot_id().await;
    start_kubelet(&namespaces).await;

    on(
        &namespaces,
        NODE,
        "install -D /bin/busybox /srv/image/busybox",
    )
    .await
    .exits(0);
    let sleeper = format!(
        "{RUN_CONTAINER} --detach --cgroup pods.slice:test:sleeper /srv/image sleeper /busybox sleep inf"
    );
    on(&namespaces, NODE, &sleeper).await.exits(0);
    assert_container_runs(&namespaces).await;

    // Unless a unit is delegated, systemd stops all of it when the kernel kills one process for memory.
    let glutton = "/srv/image glutton /busybox dd if=/dev/zero of=/dev/null bs=64M count=1";
    on(
        &namespaces,
        NODE,
        &format!("{RUN_CONTAINER} --rm --cgroup pods.slice:test:glutton {glutton}"),
    )
    .await
    .exits(137);

    // A reload, and then the start of any unit, has systemd write its own view of the controllers again.
    outside("systemctl daemon-reload && systemd-run --quiet --scope true").await;
    assert_controllers_and_limits(&namespaces).await;
    assert_container_runs(&namespaces).await;
    on(&namespaces, NODE, "systemctl is-active kubelet")
        .await
        .exits(0);
    assert_eq!(boot_id().await, first_boot);

    let pid = || fs::read_to_string("/namespaces/machines/node/pid").ok();
    let first_pid = pid();
    on(&namespaces, NODE, "systemctl reboot --force --force").await;
    eventually("it boots again", async || {
        assert!(
            !namespaces.is_powered_off(NODE),
            "{:?}",
            fs::read_to_string("/namespaces/machines/node/boot.log")
        );
        pid().is_some() && pid() != first_pid
    })
    .await;
    boot(&namespaces).await.unwrap();
    assert_controllers_and_limits(&namespaces).await;

    namespaces.delete().await.unwrap();
    assert_eq!(cgroups_and_units().await, before);
}

async fn open_namespaces() -> NamespaceHosts {
    let namespaces = NamespaceHosts::at("/namespaces".into());
    let gateway = [10, 77, 0, 1].into();
    let target = SocketAddrV4::new(gateway, 1);
    let network = Network {
        bridge: "nodes".into(),
        is_private: true,
        gateway,
        prefix: 24,
        target,
    };
    let supervisor = Supervisor {
        program: "/usr/local/bin/careen".into(),
        arguments: vec!["cluster".into(), "keep".into()],
    };
    namespaces.open(network, &supervisor).await.unwrap();
    namespaces
}

async fn boot(namespaces: &NamespaceHosts) -> careen_bootstrap::Result<()> {
    let machine = HostSpec {
        name: NODE.into(),
        address: [10, 77, 0, 11].into(),
        cpus: 2,
        gibibytes: 1,
    };
    namespaces
        .boot(&machine, Path::new("/tree"), Path::new("/shared"))
        .await
}

/// Runs a script in the guest, outside the node.
async fn outside(script: &str) -> Finished {
    Running::start(Command::new("sh").args(["-ec", script]))
        .finish()
        .await
        .exits(0)
}

async fn cgroups_and_units() -> String {
    let script = "cat /sys/fs/cgroup/cgroup.subtree_control; find /sys/fs/cgroup /run/systemd -name '*careen*'; \
                  systemctl list-units --all --no-legend '*careen*'";
    outside(script).await.stdout
}

/// With no systemd to ask, nobody turns cpuset on. Programs tell by this folder whether systemd runs.
async fn assert_missing_controllers_are_named(namespaces: &NamespaceHosts) {
    outside("mv /run/systemd/system /run/systemd/hidden").await;
    let error = boot(namespaces).await.unwrap_err().to_string();
    assert!(
        error.contains("cgroup.subtree_control lacks") && error.contains("cpuset"),
        "{error}"
    );
    namespaces.remove(NODE).await.unwrap();
    outside("mv /run/systemd/hidden /run/systemd/system").await;
}

/// With no API server. It makes the groups of the QoS classes only after it has found all the controllers that it needs.
async fn start_kubelet(namespaces: &NamespaceHosts) {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd",
        "enableServer": false, "authentication": { "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
    });
    fs::write("/shared/kubelet.json", config.to_string()).unwrap();
    let start = "systemd-run --unit=kubelet /var/cache/careen/kubelet --config /var/cache/careen/kubelet.json";
    on(namespaces, NODE, start).await.exits(0);
    eventually("the kubelet has made its control groups", async || {
        on(
            namespaces,
            NODE,
            "systemctl is-active kubelet || { journalctl --unit=kubelet; exit 1; }",
        )
        .await
        .exits(0);
        on(
            namespaces,
            NODE,
            "test -d /sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice",
        )
        .await
        .status
            == Some(0)
    })
    .await;
}

async fn assert_controllers_and_limits(namespaces: &NamespaceHosts) {
    let root = on(
        namespaces,
        NODE,
        "cd /sys/fs/cgroup && cat cgroup.controllers cpu.max memory.max",
    )
    .await
    .exits(0);
    assert_eq!(
        root.stdout,
        format!("cpuset cpu io memory pids\n200000 100000\n{}\n", 1 << 30)
    );
    assert_eq!(
        outside("cat /sys/fs/cgroup/system.slice/careen-*.scope/pids.max")
            .await
            .stdout,
        "max\n"
    );
    on(namespaces, NODE, "systemctl is-active containerd")
        .await
        .exits(0);
}

async fn assert_container_runs(namespaces: &NamespaceHosts) {
    on(namespaces, NODE, "ctr tasks list")
        .await
        .exits(0)
        .says("RUNNING");
    let script =
        "cd /sys/fs/cgroup/pods.slice/test-sleeper.scope && cat cgroup.controllers memory.max";
    assert_eq!(
        on(namespaces, NODE, script).await.exits(0).stdout,
        format!("cpuset cpu io memory pids\n{}\n", 32 << 20)
    );
}
