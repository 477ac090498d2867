//! The manifest and Cluster API. The providers are a few objects each, and their pods are simulated.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::PathBuf,
};

use careen_sandbox::App;
use serde_json::{Value, json};

use crate::{
    process::{CAREEN, Running},
    workplace::Workplace,
};

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    let (namespace, name) = name
        .split_once('/')
        .map_or((None, name), |(namespace, name)| (Some(namespace), name));
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "namespace": namespace } })
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object[field] = value;
    object
}

fn workload(app: App, namespace: &str) -> Value {
    let mut object = app.manifests(namespace).into_iter().next().unwrap();
    object["spec"]["template"]["spec"]["nodeSelector"] = Value::Null;
    object
}

fn definition(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let versions = json!([{ "name": "v1", "served": true, "storage": true, "schema": schema }]);
    let spec = json!({ "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": versions });
    with(
        object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &format!("{plural}.{group}"),
        ),
        "spec",
        spec,
    )
}

fn yaml(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap()))
        .collect()
}

fn small_cluster() -> Value {
    json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }, { "replicas": 1 }] })
}

impl Workplace {
    async fn has(&self, object: &str) -> bool {
        let path = "jsonpath={.kind}{.metadata.deletionTimestamp}";
        let found = self.try_kubectl(&format!("get {object} -o {path}")).await;
        found.status == Some(0) && !found.stdout.ends_with('Z')
    }

    async fn field(&self, object: &str, path: &str) -> String {
        self.kubectl(&format!("get {object} -o jsonpath={{{path}}}"))
            .await
            .stdout
    }
}

#[tokio::test]
#[ignore = "long"]
async fn a_manifest_is_applied_in_order_changed_and_pruned() {
    let place = Workplace::new(&["1.34"]).await;
    let mut spec = small_cluster();
    spec["deploymentManifest"] = json!({ "file": "objects.yaml" });
    place.write("objects.yaml", "kind: List\n---\nkind: Pod\n  oops: [\n");
    place
        .apply(&spec)
        .await
        .exits(1)
        .says("spec.deploymentManifest: document 2 is not valid YAML")
        .says("line 4");
    assert!(!place.path("state").exists());

    // Each comes before what it needs.
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let web = workload(
        App::deployment("web", 2).with_pod_spec("serviceAccountName", "web".into()),
        "shop",
    );
    let objects = [
        object("shop.example/v1", "Order", "shop/first"),
        web.clone(),
        workload(App::daemon_set("agent"), "shop"),
        object("v1", "ServiceAccount", "shop/web"),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "shop/reader"),
        with(
            object("v1", "PersistentVolumeClaim", "shop/data"),
            "spec",
            claim,
        ),
        with(
            object("v1", "ServiceAccount", "theirs"),
            "automountServiceAccountToken",
            true.into(),
        ),
        definition("shop.example", "Order"),
        object("v1", "Namespace", "shop"),
    ];
    place.write("objects.yaml", "kind: List");
    place.create(&spec).await;
    place.kubectl("create serviceaccount theirs").await;
    place.write("objects.yaml", yaml(&objects));
    place
        .apply(&spec)
        .await
        .exits(0)
        .says("manifest: apply 9 objects");
    assert_eq!(
        place
            .field("deployment -n shop web", ".status.availableReplicas")
            .await,
        "2"
    );
    assert!(place.has("order -n shop first").await);
    place
        .apply(&spec)
        .await
        .exits(0)
        .says("is as its spec says");
    place
        .apply(&small_cluster())
        .await
        .exits(0)
        .says("is as its spec says");

    // What the server refuses is named, and nothing is removed until all is in.
    let secret = with(
        object("v1", "Secret", "login"),
        "stringData",
        json!({ "password": ["hunter2"] }),
    );
    for (bad, cause) in [
        (
            with(object("v1", "ConfigMap", "typo"), "datta", json!({})),
            "cannot apply ConfigMap typo: failed to create typed patch object",
        ),
        (
            object("apps/v1", "Deploymnet", "typo"),
            "cannot apply Deploymnet typo: the cluster serves no such kind",
        ),
        (
            secret,
            "cannot apply Secret login: the server finds it invalid",
        ),
    ] {
        place.write("objects.yaml", yaml(&[bad]));
        place.apply(&spec).await.exits(1).says(cause);
        let status = place.status().await;
        assert!(
            status["lastError"].as_str().unwrap().contains(cause)
                && !status.to_string().contains("hunter2"),
            "{status}"
        );
        assert_eq!(
            (&status["state"], place.has("deployment -n shop web").await),
            (&json!("updateFailed"), true)
        );
    }

    // A webhook with no backend does not keep out the manifest that drops it.
    let rules = json!([{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"] }]);
    let dead = json!([{ "name": "dead.shop.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": { "url": "https://127.0.0.1:1" }, "rules": rules }]);
    let guard = with(
        object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            "dead",
        ),
        "webhooks",
        dead,
    );
    for extra in [guard, object("v1", "ConfigMap", "guarded")] {
        place.write("objects.yaml", yaml(&[&objects[..], &[extra]].concat()));
        place.apply(&spec).await.exits(0);
    }

    let mut stuck = web;
    stuck["spec"]["template"]["spec"]["nodeSelector"] = json!({ "no": "where" });
    spec["install"] = json!({ "timeout": "2s" });
    place.write("objects.yaml", yaml(&[stuck, objects[3].clone()]));
    place
        .apply(&spec)
        .await
        .exits(1)
        .says("timed out waiting for Deployment shop/web (");

    place.write("objects.yaml", "# nothing");
    place
        .run("cluster apply -f dev.yaml")
        .await
        .exits(2)
        .says("remove Deployment shop/web")
        .says("give --yes");
    place
        .apply(&spec)
        .await
        .exits(0)
        .says("removed Deployment shop/web")
        .says("kept unless install.prune");
    for gone in [
        "deployment web",
        "daemonset agent",
        "serviceaccount web",
        "clusterrole reader",
        "order first",
    ] {
        assert!(!place.has(&format!("-n shop {gone}")).await, "{gone}");
    }
    for kept in [
        "namespace shop",
        "crd orders.shop.example",
        "pvc -n shop data",
        "serviceaccount theirs",
    ] {
        assert!(place.has(kept).await, "{kept}");
    }
    spec["install"] = json!({ "prune": ["PersistentVolumeClaim", "CustomResourceDefinition"] });
    place.apply(&spec).await.exits(0);
    let left = [
        place.has("pvc -n shop data").await,
        place.has("crd orders.shop.example").await,
        place.has("namespace shop").await,
    ];
    assert_eq!(left, [false, false, true]);
}

pub(crate) fn secret_from_variable() -> Value {
    with(
        object("v1", "Secret", "login"),
        "stringData",
        json!({ "token": "${TOY_TOKEN}" }),
    )
}

pub(crate) fn publish(
    place: &Workplace,
    label: &str,
    version: &str,
    contract: &str,
    more: &[Value],
) {
    let folder = format!("providers/{label}/{version}");
    let namespace = format!("{label}-system");
    fs::create_dir_all(place.path(&folder)).unwrap();
    let numbers: Vec<u32> = version[1..]
        .split('.')
        .map(|number| number.parse().unwrap())
        .collect();
    let series = json!({ "releaseSeries": [{ "major": numbers[0], "minor": numbers[1], "contract": contract }] });
    place.write(&format!("{folder}/metadata.yaml"), series.to_string());
    let image = format!("${{REGISTRY:=registry.example}}/{label}:{version}");
    let manager = workload(
        App::deployment("manager", 1).with("/spec/template/spec/containers/0/image", image.into()),
        &namespace,
    );
    let usual = [
        object("v1", "Namespace", &namespace),
        manager,
        object("cert-manager.io/v1", "Certificate", "serving"),
    ];
    let kind = ["bootstrap", "control-plane", "infrastructure"]
        .into_iter()
        .find(|kind| label.starts_with(kind));
    place.write(
        &format!("{folder}/{}-components.yaml", kind.unwrap_or("core")),
        yaml(&[&usual, more].concat()),
    );
}

fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let file = fs::read_to_string(folder.join(&head[0].split(' ').nth(1).unwrap()[1..]));
            let status = if file.is_ok() {
                "200 OK"
            } else {
                "404 Not Found"
            };
            let _ = write!(
                socket,
                "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{}",
                file.unwrap_or_default()
            );
        }
    });
    url
}

#[tokio::test]
#[ignore = "long"]
async fn cluster_api_is_installed_and_upgraded_as_by_clusterctl() {
    let place = Workplace::new(&["1.34"]).await;
    let mut spec = small_cluster();
    for label in ["cluster-api", "bootstrap-kubeadm", "control-plane-kubeadm"] {
        publish(&place, label, "v1.9.0", "v1beta1", &[]);
    }
    let login = secret_from_variable();
    let machines = definition("toy.example", "ToyMachine");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "toy");
    publish(
        &place,
        "infrastructure-toy",
        "v0.1.0",
        "v1beta1",
        &[login.clone(), machines, role],
    );
    publish(&place, "infrastructure-toy", "v0.2.0", "v1beta1", &[login]);
    publish(&place, "infrastructure-toy", "v0.3.0", "v1beta2", &[]);
    let cert_manager = [
        object("v1", "Namespace", "cert-manager"),
        definition("cert-manager.io", "Certificate"),
        workload(App::deployment("webhook", 1), "cert-manager"),
    ];
    fs::create_dir_all(place.path("providers/cert-manager/v1.16.0")).unwrap();
    place.write(
        "providers/cert-manager/v1.16.0/cert-manager.yaml",
        yaml(&cert_manager),
    );

    // As a client that must fill the fields would.
    spec["capiConfig"] = json!({ "configurationEndpoint": "http://127.0.0.1:1", "coreProviderVersion": "v1.9.0", "infrastructureProviderVersion": "v0.1.0" });
    place.create(&spec).await;
    let status = place.status().await;
    assert_eq!(
        [&status["state"], &status["health"]],
        ["created", "warning"]
    );
    assert!(
        status["trouble"]
            .as_str()
            .unwrap()
            .contains("no provider repository: cannot get http://127.0.0.1:1/"),
        "{status}"
    );

    spec["capiConfig"]["configurationEndpoint"] = "providers".into();
    place
        .apply(&spec)
        .await
        .exits(1)
        .says("these variables have no value: TOY_TOKEN");
    assert!(!place.has("namespace cert-manager").await);
    let mut apply = place.command(CAREEN);
    apply
        .args(["cluster", "apply", "-f", "dev.yaml"])
        .env("TOY_TOKEN", "hunter2");
    let said = Running::start(&mut apply).finish().await.exits(0).stderr;
    spec["capiConfig"]["variables"] = json!({ "TOY_TOKEN": "hunter2" });
    place.apply(&spec).await.exits(0);
    let order: Vec<_> = said
        .lines()
        .filter_map(|line| line.strip_prefix("installing ")?.split(' ').next())
        .collect();
    assert_eq!(
        order,
        [
            "cert-manager",
            "clusterctl-inventory",
            "cluster-api",
            "bootstrap-kubeadm",
            "control-plane-kubeadm",
            "infrastructure-toy"
        ]
    );
    let status = place.status().await;
    assert!(
        status["health"] == "ok" && !status.to_string().contains("hunter2"),
        "{status}"
    );
    assert_eq!(
        place
            .field("secret -n infrastructure-toy-system login", ".data.token")
            .await,
        "aHVudGVyMg=="
    );
    let labelled = "get clusterroles,crds -o name -l clusterctl.cluster.x-k8s.io,cluster.x-k8s.io/provider=infrastructure-toy";
    assert_eq!(place.kubectl(labelled).await.stdout.lines().count(), 2);
    let inventory = async || {
        let columns = "custom-columns=:.metadata.name,:.type,:.providerName,:.version";
        let listed = place
            .kubectl(&format!(
                "get providers -A --no-headers -l clusterctl.cluster.x-k8s.io/core=inventory -o {columns}"
            ))
            .await;
        Vec::from_iter(
            listed
                .stdout
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
        )
    };
    let mut expected = [
        "bootstrap-kubeadm BootstrapProvider kubeadm v1.9.0",
        "cluster-api CoreProvider cluster-api v1.9.0",
        "control-plane-kubeadm ControlPlaneProvider kubeadm v1.9.0",
        "infrastructure-toy InfrastructureProvider toy v0.1.0",
    ];
    assert_eq!(inventory().await, expected);
    place
        .apply(&spec)
        .await
        .exits(0)
        .says("is as its spec says");

    spec["capiConfig"]["configurationEndpoint"] = serve(place.path("providers")).into();
    place.write(
        "providers/clusterctl.yaml",
        "cert-manager: {version: v1.16.0}",
    );
    spec["capiConfig"]["infrastructureProviderVersion"] = "toy:v0.3.0".into();
    place.apply(&spec).await.exits(1);
    assert!(
        place.status().await["lastError"]
            .as_str()
            .unwrap()
            .contains("v0.3.0 keeps to the contract v1beta2")
    );
    spec["capiConfig"]["infrastructureProviderVersion"] = "toy:v0.2.0".into();
    let said = place
        .apply(&spec)
        .await
        .exits(0)
        .says("removed ClusterRole")
        .stderr;
    assert_eq!(said.matches("installing ").count(), 1, "{said}");
    expected[3] = "infrastructure-toy InfrastructureProvider toy v0.2.0";
    assert_eq!(inventory().await, expected);
    let image = place
        .field("deployment -n infrastructure-toy-system manager", "..image")
        .await;
    assert_eq!(
        (&*image, place.has("crd toymachines.toy.example").await),
        ("registry.example/infrastructure-toy:v0.2.0", true)
    );
}
