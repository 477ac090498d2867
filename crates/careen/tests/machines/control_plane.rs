//! The control plane outlives its machines, its certificates and its data.

use serde_json::json;

use crate::{
    eventually,
    process::Running,
    rig::{Bay, Rig, power_off, text},
};

const VIP: &str = "10.77.0.200";
const MAC: &str = "02:00:00:00:00:77";

async fn can_write(rig: &Rig) -> bool {
    rig.try_kubectl("annotate --overwrite --request-timeout=3s namespace default probe=yes")
        .await
        .status
        == Some(0)
        && rig
            .try_kubectl("annotate --request-timeout=3s namespace default probe-")
            .await
            .status
            == Some(0)
}

async fn backends(rig: &Rig, balancer: &str) -> Vec<String> {
    let listed = rig
        .on(
            balancer,
            "awk '$1 == \"server\" { print $2 }' /etc/haproxy/haproxy.cfg",
        )
        .await
        .stdout;
    listed.lines().map(String::from).collect()
}

#[tokio::test]
#[ignore = "too long for CI"]
async fn a_member_and_a_load_balancer_lose_power_and_are_replaced_by_hand() {
    let Some(bay) = Bay::take_alone().await else {
        return;
    };
    let rig = bay.rig(&["1.34"]).await;
    let pools = json!([{ "type": "LoadBalancer", "replicas": 2 }, { "type": "ControlPlane", "replicas": 3 }]);
    let spec = json!({ "version": "1.34", "provider": "local", "network": { "loadBalancerVip": VIP, "loadBalancerMac": MAC }, "nodePools": pools });
    rig.create(&spec).await;
    let namespaces = rig.namespaces().await;
    let members = rig.names("control-plane").await;
    let balancers = rig.names("load-balancer").await;
    assert_eq!(backends(&rig, &balancers[0]).await, members);
    rig.on(&balancers[0], "pgrep --euid haproxy haproxy")
        .await
        .exits(0);
    rig.on(&members[0], &format!("ip neighbour show {VIP}"))
        .await
        .says(MAC);

    let holder = usize::from(
        !rig.on(&balancers[0], "ip -4 address")
            .await
            .stdout
            .contains(VIP),
    );
    power_off(&namespaces, &balancers[holder]).await;
    eventually("the other one has taken over", async || {
        can_write(&rig).await
    })
    .await;
    rig.on(&balancers[1 - holder], "ip -4 address")
        .await
        .says(VIP);

    power_off(&namespaces, &members[0]).await;
    eventually("the two that are left answer", async || {
        can_write(&rig).await
    })
    .await;
    for _ in 0..10 {
        eventually("they keep answering", async || can_write(&rig).await).await;
    }
    rig.run("cluster get dev")
        .await
        .says("degraded")
        .says(&format!("etcd on {}", members[0]))
        .says("the load balancer on");

    rig.apply(&spec)
        .await
        .exits(0)
        .says(&format!("give up {}", members[0]));
    let now = rig.names("control-plane").await;
    assert_eq!(
        (&now[..2], now.len(), rig.nodes("control-plane").await.len()),
        (&members[1..], 3, 3)
    );
    for balancer in rig.names("load-balancer").await {
        assert_eq!(backends(&rig, &balancer).await, now);
    }
    assert_eq!(rig.status().await["health"], "ok");

    // With three, the certificates are renewed and the data restored on each.
    rig.run("cluster rotate-certs dev --yes").await.exits(0);
    restore_after_loss(&rig).await;

    // The last resorts: no load balancer is left, and then no quorum.
    for balancer in rig.names("load-balancer").await {
        power_off(&namespaces, &balancer).await;
    }
    rig.apply(&spec).await.exits(0);
    for member in &now[1..] {
        power_off(&namespaces, member).await;
    }
    rig.run("cluster restore dev backup.tar --yes")
        .await
        .exits(1)
        .says("--skip-unreachable");
    rig.run("cluster restore dev backup.tar --yes --skip-unreachable")
        .await
        .exits(0);
    rig.apply(&spec).await.exits(0);
    rig.kubectl("get configmap before").await;
    assert_eq!(
        (
            rig.nodes("control-plane").await.len(),
            &rig.status().await["health"]
        ),
        (3, &json!("ok"))
    );
}

async fn restore_after_loss(rig: &Rig) {
    rig.kubectl("create configmap before").await;
    rig.run("cluster backup dev backup.tar").await.exits(0);
    rig.run("cluster backup dev backup.tar")
        .await
        .exits(1)
        .says("it exists");
    rig.kubectl("create configmap after").await;

    let mut bytes = std::fs::read(rig.path("backup.tar")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    rig.write("damaged.tar", bytes);
    rig.run("cluster restore dev damaged.tar --yes")
        .await
        .exits(1)
        .says("it is damaged");
    rig.run("cluster restore other backup.tar --yes")
        .await
        .exits(1)
        .says("is of cluster dev");
    rig.kubectl("get configmap after").await;

    for member in rig.names("control-plane").await {
        rig.on(
            &member,
            "rm -r /var/lib/etcd/member /etc/kubernetes/pki/sa.key && kill -9 $(pidof etcd)",
        )
        .await
        .exits(0);
    }
    rig.run("cluster restore dev backup.tar --yes")
        .await
        .exits(0);
    eventually("it is well", async || rig.status().await["health"] == "ok").await;
    rig.kubectl("get configmap before").await;
    rig.try_kubectl("get configmap after")
        .await
        .exits(1)
        .says("NotFound");
    let script = "nslookup -type=a kubernetes.default.svc.cluster.local";
    rig.in_pod(
        "localhost/careen/busybox",
        script,
        json!({ "tolerations": [{ "operator": "Exists" }] }),
    )
    .await;
}

/// When the certificate that the API server presents expires.
async fn presented_expiry(rig: &Rig) -> String {
    let server = text(&rig.machines("control-plane").await[0]["address"]);
    let member = rig.names("control-plane").await.remove(0);
    let script = format!(
        "openssl s_client -connect {server}:6443 </dev/null | openssl x509 -noout -enddate"
    );
    rig.on(&member, &script).await.exits(0).stdout
}

#[tokio::test]
#[ignore = "long"]
async fn certificates_are_renewed_and_lost_data_is_restored() {
    let Some(bay) = Bay::take().await else { return };
    let rig = bay.rig(&["1.34"]).await;
    // So its record is behind the API that all of this takes away.
    let spec = json!({ "version": "1.34", "provider": "local", "managementStrategy": "Pivoted", "nodePools": [{ "type": "ControlPlane" }, {}] });
    rig.create(&spec).await;
    let on_record = async || text(&rig.machines("control-plane").await[0]["certificatesExpire"]);
    let before = on_record().await;
    let presented = presented_expiry(&rig).await;
    rig.run("cluster get dev")
        .await
        .says(&format!("certificates expire: {}", &before[..10]));

    Running::start(
        rig.command(crate::process::CAREEN)
            .args(["cluster", "rotate-certs", "dev"]),
    )
    .finish()
    .await
    .exits(2);
    rig.run("cluster rotate-certs dev --yes")
        .await
        .exits(0)
        .says("valid until");
    assert!(on_record().await > before && presented_expiry(&rig).await != presented);
    rig.assert_no_trace_of_a_roll().await;

    // This way needs no API.
    let member = rig.names("control-plane").await.remove(0);
    let renewed = on_record().await;
    rig.on(
        &member,
        "mv /etc/kubernetes/manifests/kube-apiserver.yaml /etc/careen/stopped && kill -9 $(pidof kube-apiserver)",
    )
    .await
    .exits(0);
    rig.run("cluster rotate-certs dev --at-once --yes")
        .await
        .exits(0);
    assert!(on_record().await > renewed);

    restore_after_loss(&rig).await;
    assert_eq!(rig.status().await["pivoted"], false);
    assert_eq!(
        rig.kubectl("get clusters -n careen -o name").await.stdout,
        ""
    );
    rig.apply(&spec)
        .await
        .exits(0)
        .says("moving the record into the cluster");
}
