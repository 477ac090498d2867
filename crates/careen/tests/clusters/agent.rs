//! The service as grpcurl sees it, which learns the protocol by reflection.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_sandbox::App;
use serde_json::{Value, json};

use crate::{
    contents::{publish, secret_from_variable},
    eventually, items,
    process::{CAREEN, Finished, Running},
    programs::find_or_fetch,
    workplace::Workplace,
};

const INVOKE: &str = "moc.cloudagent.kubernetes.KubernetesAgent/Invoke";
const CREDENTIALS: &str = "-cacert me/ca.crt -cert me/client.crt -key me/client.key";

struct Client<'a> {
    place: &'a Workplace,
    grpcurl: PathBuf,
    address: String,
}

impl Client<'_> {
    async fn start_agent(&mut self, flags: &str) -> Running {
        let mut command = self.place.command(CAREEN);
        command
            .args(["agent", "--listen", "127.0.0.1:0"])
            .args(flags.split_whitespace());
        let mut agent = Running::start(command.env("TOY_TOKEN", "the agent's own"));
        agent.says("\n").await;
        self.address = agent
            .output()
            .lines()
            .next()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned();
        agent
    }

    fn start(&self, flags: &str, body: Value, method: &str) -> Running {
        let mut command = self.place.command(&self.grpcurl);
        Running::start(command.args(flags.split(' ')).args([
            "-emit-defaults",
            "-d",
            &body.to_string(),
            &self.address,
            method,
        ]))
    }

    fn send(&self, operation: &str, entries: Value) -> Running {
        self.start(
            CREDENTIALS,
            json!({ "OperationType": operation, "Kubernetess": entries }),
            INVOKE,
        )
    }

    async fn invoke(&self, operation: &str, entry: &Value) -> Value {
        let mut reply = self
            .send(operation, json!([entry]))
            .finish()
            .await
            .exits(0)
            .json();
        assert_eq!(reply["Result"], true);
        reply["Kubernetess"]
            .as_array_mut()
            .unwrap()
            .pop()
            .unwrap_or_default()
    }

    async fn refusal(&self, operation: &str, entries: Value, code: &str, phrase: &str) -> Finished {
        self.send(operation, entries)
            .finish()
            .await
            .says(&format!("Code: {code}\n"))
            .says(&format!(": {phrase}\n"))
    }

    async fn state(&self) -> Value {
        self.invoke("GET", &dev()).await["status"]["provisioningStatus"]["currentState"].take()
    }
}

fn dev() -> Value {
    json!({ "name": "dev", "groupName": "shop" })
}

fn decoded(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap()
}

fn with(mut entry: Value, pointer: &str, value: Value) -> Value {
    *pointer
        .split('/')
        .fold(&mut entry, |at, key| match key.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[key],
        }) = value;
    entry
}

#[tokio::test]
#[ignore = "long"]
async fn a_client_takes_a_cluster_through_its_life_over_mutual_tls() {
    let Some(grpcurl) = find_or_fetch("grpcurl") else {
        return;
    };
    let place = Workplace::new(&["1.34", "1.33"]).await;
    place.run("agent credentials me --out me").await.exits(0);
    let mut client = Client {
        place: &place,
        grpcurl,
        address: String::new(),
    };
    let mut agent = client.start_agent("").await;
    let pool = |kind, replicas| json!({ "NodeType": kind, "replicas": replicas, "imagereference": "Linux_k8s", "VMSize": "Standard_K8S_v1" });
    let entry = json!({
        "name": "dev", "groupName": "shop", "locationName": "here", "tags": { "tags": [{ "key": "a", "value": "b" }] },
        "cluster": { "version": "v1.33" },
        "compute": { "NodePools": [pool("ControlPlane", 1), pool("LinuxWorker", 1), pool("LoadBalancer", 1)] },
        "containerRegistry": { "Name": "registry", "Username": "me", "Password": "hunter2" },
        "deploymentManifest": BASE64_STANDARD.encode("kind: List"),
    });
    let even = with(
        with(entry.clone(), "name", "other".into()),
        "compute/NodePools/0/replicas",
        2.into(),
    );
    client
        .refusal("POST", json!([entry, even]), "Unknown", "Invalid Input")
        .await
        .says("entry 1 (shop/other): spec.nodePools[0].replicas");
    client.invoke("VALIDATE", &entry).await;
    client
        .refusal("UPDATE", json!([entry]), "NotFound", "Not Found")
        .await;
    client
        .refusal("GET", json!([dev()]), "NotFound", "Not Found")
        .await;

    // The client hangs up, and the work goes on.
    let creation = client.send("POST", json!([entry]));
    agent.says("adding control-plane-").await;
    drop(creation);
    eventually("it is created", async || client.state().await == "CREATED").await;
    let created = client.invoke("GET", &json!({ "groupName": "shop" })).await;
    assert_eq!(
        [
            &created["status"]["health"]["currentState"],
            &created["containerRegistry"]["Password"]
        ],
        ["OK", "** Redacted **"]
    );
    place.write("kubeconfig", decoded(&created["kubeConfig"]));
    let referee = place.deploy([App::deployment("single", 1)]).await;

    let scaled = with(
        with(created.clone(), "tags", Value::Null),
        "compute/NodePools/1/replicas",
        3.into(),
    );
    let scaled = client.invoke("POST", &scaled).await;
    assert_eq!(
        (
            place.nodes("linux").await.len(),
            &scaled["id"],
            &scaled["tags"]
        ),
        (3, &created["id"], &entry["tags"])
    );
    client
        .refusal("POST", json!([created]), "Unknown", "InvalidVersion")
        .await;
    let scaled = client
        .invoke(
            "UPDATE",
            &with(scaled, "compute/NodePools/1/replicas", 1.into()),
        )
        .await;
    assert_eq!(place.nodes("linux").await.len(), 1);

    // The agent is killed in mid-upgrade, and goes on by itself.
    let upgrade = client.send(
        "POST",
        json!([with(scaled, "cluster/version", "v1.34".into())]),
    );
    agent.says("saved etcd").await;
    client
        .refusal("DELETE", json!([dev()]), "Unknown", "Pending state")
        .await;
    let mut log = agent.output();
    drop((agent, upgrade));
    let agent = client.start_agent("").await;
    eventually("it is upgraded", async || client.state().await == "UPDATED").await;
    assert_eq!(
        place.kubectl("get --raw /version").await.json()["minor"],
        "34"
    );
    let single = referee
        .finish()
        .await
        .unwrap()
        .apps
        .remove("single")
        .unwrap();
    assert_eq!((single.fewest_ready, single.pods_created > 0), (1, true));
    let export = client.invoke("EXPORT", &dev()).await;
    assert_eq!(
        [&export["deploymentManifest"], &export["kubeConfig"]],
        [&entry["deploymentManifest"], &json!("")]
    );

    let import = json!({ "name": "adopted", "kubeConfig": created["kubeConfig"] });
    let adopted = client.invoke("IMPORT", &import).await;
    assert_eq!(
        [
            &adopted["status"]["provisioningStatus"]["currentState"],
            &adopted["compute"]["NodePools"][1]["VMSize"]
        ],
        ["IMPORTED", "4x2"]
    );
    client
        .refusal("IMPORT", json!([import]), "AlreadyExists", "Already Exists")
        .await;
    client
        .refusal(
            "POST",
            json!([with(
                adopted.clone(),
                "compute/NodePools/1/replicas",
                2.into()
            )]),
            "Unknown",
            "Not Supported",
        )
        .await;
    client.invoke("DELETE", &adopted).await;
    assert_eq!(place.nodes("linux").await.len(), 1);

    client.invoke("DELETE", &dev()).await;
    client
        .refusal("DELETE", json!([dev()]), "NotFound", "Not Found")
        .await;
    log += &agent.interrupt().await.exits(0).stderr;
    assert!(
        log.contains("shop/dev: removed linux-")
            && !log.contains("hunter2")
            && !log.contains("client-key"),
        "{log}"
    );
    place.assert_nothing_left_but(&["agent-authority.json", "clusters.db"]);
    assert!(
        !String::from_utf8_lossy(&std::fs::read(place.path("state/clusters.db")).unwrap())
            .contains("hunter2")
    );
}

#[tokio::test]
async fn only_a_client_of_the_agents_authority_gets_anything() {
    let Some(grpcurl) = find_or_fetch("grpcurl") else {
        return;
    };
    let place = Workplace::new(&[]).await;
    place.run("agent credentials me --out me").await.exits(0);
    place
        .run("agent credentials me --out me")
        .await
        .exits(1)
        .says("me/cloudconfig exists");
    place
        .run("agent credentials stranger --out stranger --state-dir elsewhere")
        .await
        .exits(0);
    let config: Value =
        serde_json::from_slice(&std::fs::read(place.path("me/cloudconfig")).unwrap()).unwrap();
    for (field, file) in [
        ("CloudCertificate", "ca.crt"),
        ("ClientCertificate", "client.crt"),
        ("ClientKey", "client.key"),
    ] {
        assert_eq!(
            decoded(&config[field]),
            std::fs::read(place.path("me").join(file)).unwrap()
        );
    }

    let mut client = Client {
        place: &place,
        grpcurl,
        address: String::new(),
    };
    let _agent = client.start_agent("").await;
    let health = async |client: &Client<'_>, flags: &str| {
        client
            .start(
                &format!("-connect-timeout 5 {flags}"),
                json!({}),
                "grpc.health.v1.Health/Check",
            )
            .finish()
            .await
    };
    health(&client, CREDENTIALS).await.exits(0).says("SERVING");
    for flags in [
        "-cacert me/ca.crt",
        "-cacert me/ca.crt -cert stranger/client.crt -key stranger/client.key",
        "-plaintext",
    ] {
        assert_eq!(health(&client, flags).await.exits(1).stdout, "");
    }

    // A kubeconfig could otherwise have the agent run a program.
    let user = json!({ "name": "u", "user": { "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": ["ran"] } } });
    let kubeconfig = BASE64_STANDARD.encode(json!({ "users": [user] }).to_string());
    client
        .refusal(
            "IMPORT",
            json!([{ "name": "a", "kubeConfig": kubeconfig }]),
            "Unknown",
            "Invalid Input",
        )
        .await
        .says("may not have `exec`");
    client
        .refusal(
            "DELETE",
            json!([{ "groupName": "shop" }]),
            "Unknown",
            "Invalid Input",
        )
        .await;

    let _agent = client.start_agent("--insecure").await;
    let listed = client
        .start("-plaintext", json!({}), INVOKE)
        .finish()
        .await
        .exits(0)
        .json();
    assert_eq!(
        (items(&listed["Kubernetess"]).len(), &listed["Result"]),
        (0, &json!(true))
    );
}

#[tokio::test]
async fn of_two_agents_on_one_management_cluster_the_second_finishes_what_the_first_began() {
    let Some(grpcurl) = find_or_fetch("grpcurl") else {
        return;
    };
    let management = Workplace::new(&["1.34"]).await;
    let place = Workplace::new(&[]).await;
    management
        .create(&json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }] }))
        .await;
    std::fs::copy(management.path("kubeconfig"), place.path("kubeconfig")).unwrap();
    let [mut one, mut other] = [(); 2].map(|()| Client {
        place: &place,
        grpcurl: grpcurl.clone(),
        address: String::new(),
    });
    let mut first = one.start_agent("--insecure --store kubernetes").await;
    let mut second = other
        .start_agent("--insecure --store kubernetes --state-dir other")
        .await;
    let send = |client: &Client, operation: &str, entry: Value| {
        client.start(
            "-plaintext",
            json!({ "OperationType": operation, "Kubernetess": [entry] }),
            INVOKE,
        )
    };
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: mine}";
    let entry = json!({ "name": "dev", "cluster": { "version": "v1.34" }, "deploymentManifest": BASE64_STANDARD.encode(manifest) });

    let creation = send(&one, "POST", entry);
    first.says("adding control-plane-").await;
    drop((first, creation));
    second
        .says("dev: going on with a change that was cut off")
        .await;
    eventually("it is created", async || {
        let found = place
            .run("cluster get dev --store kubernetes -o json")
            .await
            .exits(0)
            .json();
        found["state"] == "created" && found["pivoted"] == true && items(&found["nodes"]).len() == 3
    })
    .await;

    // As the Go client sends it: Distinct, and with no manifest.
    let update = json!({ "name": "dev", "managementStrategy": "Distinct", "locationName": "here" });
    let updated =
        send(&other, "POST", update).finish().await.exits(0).json()["Kubernetess"][0].take();
    assert_eq!(
        [
            &updated["managementStrategy"],
            &updated["status"]["health"]["currentState"]
        ],
        ["Pivoted", "OK"]
    );
    place.write("inner", decoded(&updated["kubeConfig"]));
    management
        .kubectl(&format!(
            "get configmap mine --kubeconfig {}",
            place.path("inner").display()
        ))
        .await;

    send(&other, "DELETE", json!({ "name": "dev" }))
        .finish()
        .await
        .exits(0);
    second.interrupt().await.exits(0);
    assert_eq!(
        management
            .kubectl("get secrets,leases -n careen -o name")
            .await
            .stdout,
        ""
    );
    place.assert_nothing_left_but(&[]);
}

#[tokio::test]
async fn a_client_gets_nothing_of_the_agents_environment_and_cannot_strand_an_app() {
    let Some(grpcurl) = find_or_fetch("grpcurl") else {
        return;
    };
    let place = Workplace::new(&["1.34"]).await;
    place.run("agent credentials me --out me").await.exits(0);
    let mut client = Client {
        place: &place,
        grpcurl,
        address: String::new(),
    };
    let _agent = client.start_agent("").await;
    let created = client
        .invoke("POST", &with(dev(), "cluster/version", "v1.34".into()))
        .await;
    place.write("kubeconfig", decoded(&created["kubeConfig"]));
    place.deploy([App::stateful_set("db", 1)]).await;

    let no_replicas =
        json!([{ "NodeType": "ControlPlane", "replicas": 1 }, { "NodeType": "LinuxWorker" }]);
    client
        .refusal(
            "UPDATE",
            json!([with(dev(), "compute/NodePools", no_replicas)]),
            "Unknown",
            "Invalid Configuration",
        )
        .await
        .says("no node would have room for StatefulSet default/db");
    assert_eq!(place.nodes("linux").await.len(), 2);

    publish(
        &place,
        "cluster-api",
        "v1.9.0",
        "v1beta1",
        &[secret_from_variable()],
    );
    let capi = json!({ "ConfigurationEndpoint": place.path("providers"), "BootstrapProviderVersion": "-", "ControlPlaneProviderVersion": "-" });
    client
        .refusal(
            "UPDATE",
            json!([with(dev(), "capiConfig", capi)]),
            "Unknown",
            "Failed",
        )
        .await
        .says("these variables have no value: TOY_TOKEN");
    client.invoke("DELETE", &dev()).await;
}
