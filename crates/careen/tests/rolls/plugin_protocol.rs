//! Both directions of the protocol against hashicorp/go-plugin, plugins at an address, and `careen plugin`.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::harness::{Finished, Pool, Running, eventually, example_plugin, go_program, items};

fn verdicts(check: &Finished) -> Vec<String> {
    let text = |step: &serde_json::Value, field: &str| step[field].as_str().unwrap().to_owned();
    items(&check.json()["steps"])
        .iter()
        .map(|step| text(step, "verdict") + " " + &text(step, "step"))
        .collect()
}

#[tokio::test]
async fn a_go_plugin_that_floods_its_output_neither_blocks_nor_floods_the_log() {
    let Some(pool) = Pool::with_go_plugin("flood", "").await else {
        return;
    };
    pool.touch("flood");
    let check = pool
        .run("plugin check array --node n")
        .await
        .exits(0)
        .says("The plugin conforms.");
    assert!(
        check.stderr.contains("array | a line of output")
            && check.stderr.contains("the rest is dropped")
    );
    assert!(
        check.stderr.len() < 1 << 20 && !check.stderr.contains("a detail"),
        "{}",
        check.stderr.len()
    );
    assert_eq!(
        pool.take_hooks(),
        ["PreDrain n", "PreDrain n", "PostDrain n", "PostDrain n"]
    );
}

#[tokio::test]
async fn the_sdk_runs_under_a_go_plugin_host() {
    let Some(host) = go_program("host") else {
        return;
    };
    let pool = Pool::new("gohost", "").await;
    pool.write("holds/n1", "");
    let run = async |config, node| {
        Running::start(
            pool.command(&host)
                .arg(example_plugin())
                .args([config, node]),
        )
        .finish()
        .await
    };
    let replies = "PluginInfo hold-file true\nInit\nIsSupported true\nIsHealthy true\nIsDrainOk false\nPreDrain\nPostDrain\n";
    assert_eq!(
        run(r#"{"folder":"holds"}"#, "n1").await.exits(0).stdout,
        format!("{replies}exit status 0\n")
    );
    run(r#"{"folder":"holds"}"#, "n2")
        .await
        .exits(0)
        .says("IsDrainOk true");
    run(r#"{"foldr":"x"}"#, "n1")
        .await
        .says("Init failed: unknown key `foldr`")
        .says("IsHealthy failed: Init has not");
}

#[tokio::test]
async fn the_sdk_gives_careen_its_reason() {
    let pool = Pool::new("reason", "a").await;
    pool.write("holds/reason-n0", "");
    pool.configure("plugins: {hold-file: {folder: holds}}");
    let flag = format!("--plugin {}", example_plugin().display());
    let list = pool
        .run(&format!("plugin list -o json {flag}"))
        .await
        .exits(0)
        .json();
    assert_eq!(
        [&list["plugins"][0]["id"], &list["plugins"][1]["id"]],
        ["hold-file", "prometheus"]
    );
    assert_eq!(
        [
            &list["plugins"][0]["enabled"],
            &list["plugins"][1]["enabled"]
        ],
        [true, false]
    );

    let mut roll = pool.start_roll(&format!("POOL {flag}"), Pool::NOTE);
    roll.says("plugin hold-file does not let reason-n0 go: holds/reason-n0 exists")
        .await;
    assert_eq!(pool.cordons().await, [false]);
    pool.remove("holds/reason-n0");
    roll.finish().await.exits(0);
    Running::start(&mut pool.command(example_plugin()))
        .finish()
        .await
        .exits(1)
        .says("a host must start");
}

#[tokio::test]
async fn check_gives_a_verdict_on_each_step_and_calls_hooks_only_for_a_node() {
    let Some(pool) = Pool::with_go_plugin("verdict", "").await else {
        return;
    };
    let start = [
        "pass handshake",
        "pass health",
        "pass PluginInfo",
        "pass Init",
        "pass IsSupported",
    ];
    let check = pool.run("plugin check array -o json").await.exits(0);
    assert_eq!(
        verdicts(&check),
        [
            &start[..],
            &[
                "pass IsHealthy",
                "pass IsDrainOk",
                "skip hooks",
                "pass shutdown"
            ]
        ]
        .concat()
    );
    assert_eq!(pool.take_hooks(), [""; 0]);

    pool.write("on-PreDrain", "yes\nerror\n");
    pool.write("on-PostDrain", "crash\n");
    let check = pool
        .run("plugin check array --node n -o json")
        .await
        .exits(1);
    assert_eq!(
        verdicts(&check)[7..],
        [
            "pass PreDrain",
            "fail PreDrain again",
            "fail PostDrain",
            "skip shutdown"
        ]
    );
    pool.run("plugin check calls")
        .await
        .exits(1)
        .says("FAIL  handshake")
        .says("it is not executable");
}

/// Writes `ca.pem`, and certificates with their keys for `server` and `client`.
fn issue_certificates(pool: &Pool) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    pool.write("ca.pem", &authority.pem());
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()])
            .unwrap()
            .signed_by(&key, &authority)
            .unwrap();
        pool.write(&format!("{name}.pem"), &certificate.pem());
        pool.write(&format!("{name}.key"), &key.serialize_pem());
    }
}

const TLS: &str = "{ca: ~/ca.pem, cert: ~/client.pem, key: ~/client.key, serverName: server}";

#[tokio::test]
async fn a_service_is_reached_over_tls_and_initialised_again_after_its_restart() {
    let Some(pool) = Pool::with_go_plugin("service", "a").await else {
        return;
    };
    issue_certificates(&pool);
    let serve = async |starts| {
        let service = Running::start(pool.command(pool.path("array")).args([
            "address",
            "server.pem",
            "server.key",
            "ca.pem",
        ]));
        eventually("it listens", async || pool.lines("address").len() == starts).await;
        service
    };
    let service = serve(1).await;
    let address = pool.lines("address").remove(0);
    for (tls, error) in [
        ("{ca: ~/ca.pem}", "not valid for name"),
        ("{ca: ~/ca.pem, serverName: server}", "cannot reach it"),
    ] {
        pool.configure(&format!("sources: [{{address: '{address}', tls: {tls}}}]"));
        pool.run("drain N0")
            .await
            .exits(1)
            .says(&address)
            .says(error);
    }

    pool.configure(&format!("sources: [{{address: '{address}', tls: {TLS}}}]"));
    let roll = pool.start_roll("POOL", Pool::HOLD);
    pool.until_acted(1).await;
    drop(service);
    pool.take_calls();
    let mut service = serve(2).await;
    pool.touch("go");
    roll.finish().await.exits(0);
    assert_eq!(
        pool.take_calls(),
        ["PluginInfo", "Init", "IsSupported", "PostDrain n0"]
    );
    assert!(!service.has_ended());
}

#[tokio::test]
async fn the_sdk_serves_at_an_address() {
    let pool = Pool::new("sidecar", "").await;
    issue_certificates(&pool);
    let mut command = pool.command(example_plugin());
    command
        .env("CAREEN_PLUGIN_LISTEN", "127.0.0.1:0")
        .env("CAREEN_PLUGIN_CERT", "server.pem")
        .env("CAREEN_PLUGIN_KEY", "server.key");
    Running::start(&mut command)
        .finish()
        .await
        .exits(1)
        .says("_CLIENT_CA");
    let mut service = Running::start(command.env("CAREEN_PLUGIN_CLIENT_CA", "ca.pem"));
    service.says("\n").await;
    let address = format!(
        "https://{}",
        service.output().split_whitespace().last().unwrap()
    );
    pool.configure(&format!(
        "{{sources: [{{address: '{address}', tls: {TLS}}}], plugins: {{hold-file: {{folder: x}}}}}}"
    ));
    pool.run(&format!("plugin check {address} --node n"))
        .await
        .exits(0)
        .says("pass  PostDrain again");
}
