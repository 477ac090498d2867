//! Proxies, certificates and kubeconfigs: careen connects where the real kubectl does, and by the same route.

use std::{ffi::OsStr, fs, path::Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_bootstrap::{Binaries, Lookup};
use careen_sandbox::ApiServer;
use serde_json::{Value, json};

use crate::harness::{CAREEN, Pool, Running, STARTING, Tunnel, eventually, on_path, or_skip};

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// `base`, with these fields set in its cluster and its user.
fn edited(base: &Value, cluster: Value, user: Value) -> Value {
    let mut config = base.clone();
    for (pointer, fields) in [("/clusters/0/cluster", cluster), ("/users/0/user", user)] {
        config
            .pointer_mut(pointer)
            .unwrap()
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
    }
    config
}

/// Runs kubectl and then careen, and has `check` look at the effect of each.
async fn both_connect(
    pool: &Pool,
    config: &Value,
    variables: &[(&str, &str)],
    check: impl Fn(&str),
) {
    fs::write(pool.path("config"), config.to_string()).unwrap();
    for (program, line) in [
        (pool.kubectl.as_os_str(), "get --raw /api/v1/nodes"),
        (OsStr::new(CAREEN), "status"),
    ] {
        let mut command = pool.command(program);
        command
            .args(pool.words(line))
            .env("KUBECONFIG", pool.path("config"))
            .envs(variables.iter().copied());
        let finished = Running::start(&mut command).finish().await;
        let case = format!(
            "`{line}` with {variables:?} and {}",
            config["clusters"][0]["cluster"]["proxy-url"]
        );
        assert_eq!(finished.status, Some(0), "{case}: {}", finished.stderr);
        check(&case);
    }
}

#[tokio::test]
async fn a_proxy_is_used_or_passed_by_as_in_kubectl() {
    let pool = Pool::new("connect-proxy", "").await;
    let base = read_json(&pool.kubeconfig);
    let port = pool
        .client
        .server()
        .rsplit_once(':')
        .unwrap()
        .1
        .parse()
        .unwrap();
    let tunnel = Tunnel::to(port).await;
    let bare = tunnel.address.as_str();
    let [http, http_login, socks, socks_login] = [
        "http://",
        "http://me:p%40ss@",
        "socks5://",
        "socks5://me:p%40ss@",
    ]
    .map(|start| format!("{start}{bare}"));
    // Go exempts `localhost` only in lower case, so this name stands for a remote server and needs no DNS.
    let remote = "LOCALHOST";
    let with_port = format!("localhost:{port}");

    for (host, proxy_url, variables, login) in [
        ("127.0.0.1", "", &[("HTTPS_PROXY", &*http)][..], None),
        ("localhost", "", &[("HTTPS_PROXY", bare)], None),
        (remote, "", &[("HTTPS_PROXY", bare)], Some("")),
        (remote, "", &[("https_proxy", &http_login)], Some("me:p@ss")),
        (remote, "", &[("HTTPS_PROXY", &socks)], Some("")),
        (
            remote,
            "",
            &[("HTTPS_PROXY", &socks_login)],
            Some("me:p@ss"),
        ),
        (remote, "", &[("HTTP_PROXY", &http)], None),
        (
            remote,
            "",
            &[
                ("HTTPS_PROXY", &http),
                ("NO_PROXY", "other.test, 192.0.2.0/24,<local>,"),
            ],
            Some(""),
        ),
        (
            remote,
            "",
            &[
                ("HTTPS_PROXY", &http),
                ("NO_PROXY", "other.test, localhost,"),
            ],
            None,
        ),
        (
            remote,
            "",
            &[
                ("HTTPS_PROXY", &http),
                ("NO_PROXY", ".localhost,localhost:1"),
            ],
            Some(""),
        ),
        (
            remote,
            "",
            &[("HTTPS_PROXY", &http), ("no_proxy", &with_port)],
            None,
        ),
        (
            remote,
            "",
            &[("HTTPS_PROXY", &http), ("no_proxy", "*")],
            None,
        ),
        (
            "127.0.0.1",
            &http_login,
            &[("HTTPS_PROXY", &http), ("NO_PROXY", "*")],
            Some("me:p@ss"),
        ),
    ] {
        let cluster = json!({ "server": format!("https://{host}:{port}"), "proxy-url": proxy_url });
        let check =
            |case: &str| assert_eq!(tunnel.take_login().as_deref(), login, "{host}: {case}");
        both_connect(&pool, &edited(&base, cluster, json!({})), variables, check).await;
    }
}

#[tokio::test]
async fn empty_fields_wrapped_base64_and_a_token_file_with_a_newline_are_taken() {
    let pool = Pool::new("connect-fields", "").await;
    let base = read_json(&pool.kubeconfig);
    let wrapped = |data: &Value| {
        let lines = data.as_str().unwrap().as_bytes().chunks(76);
        lines
            .map(|line| format!("{}\n", str::from_utf8(line).unwrap()))
            .collect::<String>()
    };
    let authority = wrapped(&base["clusters"][0]["cluster"]["certificate-authority-data"]);
    let cluster = json!({ "certificate-authority-data": authority, "tls-server-name": "" });
    let key = wrapped(&base["users"][0]["user"]["client-key-data"]);
    let user =
        json!({ "client-key-data": key, "token": "", "tokenFile": "", "as": "", "as-uid": "" });
    both_connect(&pool, &edited(&base, cluster, user), &[], |_| {}).await;

    let account = format!("{}:robot", pool.name);
    pool.run_kubectl(&format!("create serviceaccount robot -n {}", pool.name))
        .await
        .exits(0);
    let bind = format!(
        "create clusterrolebinding {} --clusterrole cluster-admin --serviceaccount {account}",
        pool.name
    );
    pool.run_kubectl(&bind).await.exits(0);
    let ask = format!("auth can-i list nodes --as system:serviceaccount:{account}");
    eventually("the role is in force", async || {
        pool.run_kubectl(&ask).await.status == Some(0)
    })
    .await;
    let token = pool
        .run_kubectl(&format!("create token robot -n {}", pool.name))
        .await
        .exits(0)
        .stdout;
    fs::write(pool.path("token"), format!("{}\n", token.trim())).unwrap();
    let user = json!({ "tokenFile": "token", "client-certificate-data": "", "client-key-data": "", "client-key": "" });
    both_connect(&pool, &edited(&base, json!({}), user), &[], |_| {}).await;
}

/// Makes a CA, and for each kind of key an X.509 v1 certificate. From 3.2 on, openssl must be asked for v1.
const ISSUE: &str = r#"
    set -e
    openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=clients
    openssl genrsa -out pkcs8.key 2048
    openssl rsa -traditional -in pkcs8.key -out pkcs1.key
    openssl ecparam -genkey -name prime256v1 -out p256.key
    openssl ecparam -genkey -name secp384r1 -out p384.key
    openssl genpkey -algorithm ed25519 -out ed25519.key
    sed 's/PRIVATE KEY/RSA PRIVATE KEY/' pkcs8.key > mislabelled.key
    for name in pkcs8 pkcs1 p256 p384 ed25519 mislabelled; do
        set -- -new -config /dev/null -key $name.key -subj /CN=admin/O=system:masters
        openssl req "$@" -x509v1 -CA ca.crt -CAkey ca.key -out $name.crt ||
            openssl req "$@" | openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -out $name.crt
        openssl x509 -in $name.crt -noout -text | grep 'Version: 1'
    done
"#;

#[tokio::test]
async fn v1_client_certificates_with_each_kind_of_key_and_a_pinned_server_certificate_are_taken() {
    let Some(_) = or_skip("openssl", on_path("openssl")) else {
        return;
    };
    let pool = Pool::new("connect-keys", "").await;
    Running::start(pool.command("sh").args(["-c", ISSUE]))
        .finish()
        .await
        .exits(0);
    let trust_our_clients = |_: &str, folder: &Path| {
        let authorities = [folder.join("ca.crt"), pool.path("ca.crt")]
            .map(|file| fs::read_to_string(file).unwrap());
        fs::write(folder.join("ca.crt"), authorities.join("\n")).unwrap();
        fs::copy(folder.join("server.crt"), pool.path("server.crt")).unwrap();
        Ok(())
    };
    let server = {
        let _alone = STARTING.lock().await;
        let binaries = Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), |_| {})
            .await
            .unwrap();
        ApiServer::start_after(binaries, &trust_our_clients)
            .await
            .unwrap()
    };
    let base = read_json(&server.kubeconfig());
    let data = |file: &str| BASE64_STANDARD.encode(fs::read(pool.path(file)).unwrap());

    for name in ["pkcs8", "pkcs1", "p256", "p384", "ed25519", "mislabelled"] {
        let [certificate, key] = ["crt", "key"].map(|suffix| data(&format!("{name}.{suffix}")));
        let user = json!({ "client-certificate-data": certificate, "client-key-data": key });
        both_connect(&pool, &edited(&base, json!({}), user), &[], |_| {}).await;
    }
    let pinned = json!({ "certificate-authority-data": data("server.crt") });
    both_connect(&pool, &edited(&base, pinned, json!({})), &[], |_| {}).await;

    for (cluster, user, complaint) in [
        (
            json!({ "certificate-authority-data": data("ca.crt") }),
            json!({}),
            "UnknownIssuer",
        ),
        (
            json!({}),
            json!({ "client-key-data": data("p256.key") }),
            "does not belong to the client-certificate",
        ),
    ] {
        fs::write(
            pool.path("config"),
            edited(&base, cluster, user).to_string(),
        )
        .unwrap();
        assert_ne!(
            pool.run_kubectl("--kubeconfig config get --raw /api/v1/nodes")
                .await
                .status,
            Some(0)
        );
        assert_ne!(
            pool.run("status --kubeconfig config")
                .await
                .says(complaint)
                .status,
            Some(0)
        );
    }
}
