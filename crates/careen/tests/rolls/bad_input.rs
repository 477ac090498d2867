use crate::harness::Pool;

#[tokio::test]
async fn bad_input_gets_one_clear_error_before_anything_is_changed() {
    let pool = Pool::new("bad", "aa").await;
    pool.deploy([careen_sandbox::App::deployment("web", 2)])
        .await;
    pool.grant(&[
        ("", "nodes", &["get", "list", "patch"]),
        ("", "pods", &["list"]),
    ])
    .await;
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let unreachable = format!("drain N0 --server https://{closed_port}");
    for (line, status, message) in [
        ("drain N0 typo", 1, r#"there is no node named "typo""#),
        ("cordon N0 typo", 1, r#"there is no node named "typo""#),
        (
            "roll N0 typo --exec true --yes",
            1,
            r#"there is no node named "typo""#,
        ),
        ("drain -l no=such", 1, "no node matches -l no=such"),
        (
            "roll -l no=such --exec true --yes",
            1,
            "no node matches -l no=such",
        ),
        (
            "drain --selector=",
            2,
            "an empty selector would match every node",
        ),
        ("drain -l a=b=c", 2, "is not a label requirement"),
        ("drain N0 -l a=b", 2, "cannot be used with"),
        ("drain", 2, "required arguments"),
        (
            "drain N0 --surge-timeout 0",
            2,
            "--no-surge turns surge off",
        ),
        ("drain N0 --timeout 5", 2, "is not a duration such as 90s"),
        (
            "roll POOL --exec true --yes --max-unavailable 150%",
            2,
            "a percentage from 1% to 100%",
        ),
        (
            "roll POOL --exec true --yes --name ../x",
            2,
            "lower-case letters and digits",
        ),
        ("roll POOL --exec true", 2, "give --yes"),
        ("roll POOL --yes", 2, "a roll needs an action"),
        (
            "roll POOL --exec true --yes --state-namespace absent",
            1,
            r#"namespaces "absent" not found"#,
        ),
        (
            &unreachable,
            1,
            "cannot reach the API server at https://127.0.0.1",
        ),
        ("drain N0 --kubeconfig absent", 1, "cannot read absent"),
        (
            "drain N0 --context absent",
            1,
            r#"no context named "absent""#,
        ),
        (
            "drain N0 --as bad",
            1,
            "rights that you do not have: create pods/eviction in bad",
        ),
        (
            "roll POOL --exec true --yes --as bad",
            1,
            "create leases.coordination.k8s.io in bad",
        ),
        ("pause", 1, "there is no roll in namespace bad"),
        ("abort absent", 1, r#"there is no roll named "absent""#),
    ] {
        let finished = pool.run(line).await.exits(status).says(message);
        assert_eq!(
            (
                finished.stdout.as_str(),
                finished.stderr.matches("error:").count()
            ),
            ("", 1),
            "{line}"
        );
        pool.assert_as_new().await;
    }
}

#[tokio::test]
async fn a_rate_limit_out_of_range_warns_and_gives_the_default() {
    let pool = Pool::new("rate", "").await;
    pool.run("status --kube-api-qps 4")
        .await
        .exits(0)
        .says(r#"QPS "4" is not a number from 5 to 1000; using 100"#);
    let mut command = pool.command(crate::harness::CAREEN);
    let status =
        crate::harness::Running::start(command.arg("status").env("CAREEN_KUBE_API_BURST", "lots"));
    status.finish().await.exits(0).says(r#"burst "lots""#);
    assert_eq!(
        pool.run("status --kube-api-qps 5 --kube-api-burst 1000")
            .await
            .exits(0)
            .stderr,
        ""
    );
}
