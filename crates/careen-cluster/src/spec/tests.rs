use proptest::test_runner::{Config, RngSeed};

use super::{reading::Draft, *};

const HEAD: &str = "apiVersion: careen.dev/v1alpha1\nkind: Cluster\n";

fn read(text: &str) -> Result<Cluster, Vec<String>> {
    let files = |name: &str| {
        if name == "password" {
            Ok("hunter2\r\n".into())
        } else {
            Err("no such file".into())
        }
    };
    let show = |problem: &Problem| {
        format!(
            "{} {problem}",
            problem.position.map_or(0, |position| position.line)
        )
    };
    Draft::from_text(text, &files)
        .cluster()
        .map_err(|problems| problems.0.iter().map(show).collect())
}

fn with(spec: &str) -> Result<Spec, Vec<String>> {
    read(&format!("{HEAD}metadata: {{name: dev}}\nspec: {{{spec}}}")).map(|cluster| cluster.spec)
}

#[test]
fn five_lines_are_enough() {
    let cluster = read(&format!(
        "{HEAD}metadata:\n  name: dev\nspec: {{version: 1.34}}"
    ))
    .unwrap();
    assert_eq!(
        cluster.spec,
        Spec {
            version: "1.34".parse().unwrap(),
            ..Spec::default()
        }
    );
    assert_eq!(cluster.key().to_string(), "dev");
}

#[test]
fn a_version_and_a_tag_stay_as_they_were_written() {
    for (written, version) in [
        ("1.30", "v1.30"),
        ("'1.30'", "v1.30"),
        ("v1.34.3", "v1.34.3"),
        ("1.34.3", "v1.34.3"),
    ] {
        let spec = with(&format!(
            "location: Zürich, tags: {{a: 010, b: 1.50, c: no, 7: true}}, version: {written}"
        ))
        .unwrap();
        assert_eq!(spec.version.to_string(), version);
        assert_eq!(
            Vec::from_iter(spec.tags.values()),
            ["true", "010", "1.50", "no"]
        );
    }
    let json = "{\r\n\t\"apiVersion\": \"careen.dev/v1alpha1\", \"kind\": \"Cluster\",\r\n\t\"metadata\": {\"name\": \"a\"}, \"spec\": {\"version\": 1.30}\r\n}";
    assert_eq!(read(json).unwrap().spec.version.minor, 30);
}

#[test]
fn all_problems_come_at_once_each_with_its_line() {
    let body = "\
metadata:
  name: ../x
spec:
  version: latest
  network:
    podCIDR: 10.0.0.0/16
    serviceCidr: 10.1.0.0/16
    controlPlaneCidr: 10.244.3.0/24
  nodePools:
    - {type: ControlPlane, replicas: 2}
    - {replicas: -1, size: Standard_D4_v3}
    - {name: big, replicas: 99999999999}
  containerRegistry: {name: r, password: {file: gone}}
";
    let expected = [
        "4 metadata.name: expected up to 63 letters",
        "6 spec.version: expected a Kubernetes version",
        "8 spec.network.podCIDR: unknown key; did you mean `podCidr`?",
        "9 spec.network.serviceCidr: unknown key; did you mean `clusterCidr`?",
        "10 spec.network.controlPlaneCidr: 10.244.3.0/24 overlaps podCidr, which is 10.244.0.0/16",
        "12 spec.nodePools[0].replicas: a control plane has 1, 3 or 5 members",
        "13 spec.nodePools[1].replicas: expected a whole number from 0 to 5000",
        "13 spec.nodePools[1].size: expected a size such as Standard_D4s_v3, or CPUs and GiB as in 4x16; did you mean `Standard_D4s_v3`?",
        "14 spec.nodePools[2].replicas: expected a whole number from 0 to 5000",
        "15 spec.containerRegistry.username: it is missing",
        "15 spec.containerRegistry.password: cannot read gone: no such file",
    ];
    let problems = read(&format!("{HEAD}{body}")).unwrap_err();
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    problems
        .iter()
        .zip(expected)
        .for_each(|(problem, start)| assert!(problem.starts_with(start), "{problem}"));
}

#[test]
fn one_mistake_is_one_problem() {
    for (spec, problem) in [
        (
            "nodePools: [{type: controlplane}]",
            "did you mean `ControlPlane`?",
        ),
        (
            "nodePools: [{}]",
            "one pool must have the type ControlPlane",
        ),
        (
            "nodePools: [{type: ControlPlane}, {}, {}]",
            "nodePools[2].name: there is a pool named linux already",
        ),
        (
            "nodePools: [{type: ControlPlane}, {replicas: 1000}]",
            "room for 255 nodes and a spare; 1001 need a /14",
        ),
        (
            "nodePools: [{type: ControlPlane}, {replicas: 5000}]",
            "that is 5001 nodes",
        ),
        ("network: {podCidr: 'fd00::/56'}", "expected an IPv4 range"),
        (
            "network: {loadBalancerVip: 10.96.0.9}",
            "it lies in clusterCidr",
        ),
        (
            "nodePools: [{type: ControlPlane, replicas: '3'}]",
            "expected a number, with no quotes",
        ),
        ("provider: aws", "expected one of sim, local, ssh, imported"),
        (
            "nodePools: [{type: ControlPlane, hosts: [a]}]",
            "only `provider: ssh` takes hosts",
        ),
        ("csi: ./gone.yaml", "spec.csi: cannot read ./gone.yaml"),
        ("csiManifest: text", "give it a name of its own in spec.csi"),
        ("rollout: {maxUnavailable: 0}", "expected a number from 1"),
        (
            "rollout: {skipChecks: [all]}",
            "skipChecks[0]: expected one of plan,",
        ),
        ("sshPublicKey: {env: CAREEN_NO_SUCH_VARIABLE}", "is not set"),
        ("sshPublicKey: '** Redacted **'", "this is the placeholder"),
        (
            "containerRegistry: {name: r, username: u, password: a,hunter2}",
            "containerRegistry.…: unknown key",
        ),
        ("cri: [hunter2]", "spec.cri: expected text"),
    ] {
        let problems = with(&format!("version: 1.34, {spec}")).unwrap_err();
        assert!(
            problems.len() == 1
                && problems[0].contains(problem)
                && !problems[0].contains("hunter2"),
            "{problems:?}"
        );
    }
    for (text, problem) in [
        ("", "the file is empty"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: [", "not valid YAML"),
        ("a:\u{a0}1\nb: 2", "line 1 has a no-break space"),
        ("- a", "expected keys"),
        (
            &format!("{HEAD}metadata: {{name: a}}\nspec: {{verison: 1.34}}"),
            "did you mean `version`?",
        ),
    ] {
        assert!(
            matches!(&read(text).unwrap_err()[..], [only] if only.contains(problem)),
            "{:?}",
            read(text)
        );
    }
}

#[test]
fn a_blank_value_is_a_problem_and_not_the_default() {
    let with_lines = |lines: &str| {
        read(&format!(
            "{HEAD}metadata: {{name: dev}}\nspec:\n  version: 1.34\n  {lines}\n"
        ))
    };
    let pools = "nodePools:\n  - type: ControlPlane\n  - ";
    for (lines, position) in [
        ("nodePools:", "6 spec.nodePools"),
        ("nodePools: null", "6 spec.nodePools"),
        (&format!("{pools}replicas:"), "8 spec.nodePools[1].replicas"),
        (
            &format!("{pools}replicas: # later\n    name: web"),
            "8 spec.nodePools[1].replicas",
        ),
        (
            &format!("{pools}{{name: , replicas: 3}}"),
            "8 spec.nodePools[1].name",
        ),
        (&format!("{pools}hosts:"), "8 spec.nodePools[1].hosts"),
        (
            "containerRegistry:\n  location: null",
            "6 spec.containerRegistry",
        ),
        (
            "containerRegistry: {name: r, username: u, password: }",
            "6 spec.containerRegistry.password",
        ),
        ("managementStrategy: ~", "6 spec.managementStrategy"),
        ("tags: {team: }", "6 spec.tags.team"),
    ] {
        let problems = with_lines(lines).unwrap_err();
        assert!(
            matches!(&problems[..], [only] if only.starts_with(&format!("{position}: it is blank"))),
            "{problems:?}"
        );
    }

    let cluster = with_lines("").unwrap();
    let printed = serde_json::to_string_pretty(&cluster).unwrap();
    assert!(printed.contains(r#""containerRegistry": null"#));
    assert_eq!(read(&printed), Ok(cluster));
}

#[test]
fn a_secret_comes_from_a_file_only_in_a_file_and_is_never_shown() {
    let registry = "containerRegistry: {name: r, username: me, password: {file: password}}";
    let cluster = read(&format!(
        "{HEAD}metadata: {{name: a}}\nspec: {{version: 1.34, {registry}}}"
    ))
    .unwrap();
    assert_eq!(
        cluster
            .spec
            .container_registry
            .as_ref()
            .unwrap()
            .password
            .expose(),
        "hunter2"
    );
    assert!(!format!("{cluster:?} {}", serde_json::json!(cluster.redacted())).contains("hunter2"));

    let mut sent = serde_json::json!(cluster);
    assert_eq!(Draft::from_value(sent.clone()).cluster(), Ok(cluster));
    sent["spec"]["sshPublicKey"] = serde_json::json!({ "env": "PATH" });
    assert_eq!(
        Draft::from_value(sent).cluster().unwrap_err().to_string(),
        "spec.sshPublicKey: expected text"
    );
}

const RICH: &str = "version: 1.34, tags: {a: b}, nodePools: [{type: ControlPlane, replicas: 3}, {name: w, size: 4x8}], \
    network: {podCidr: 10.1.0.0/16, loadBalancerVip: 10.0.0.9}, rollout: {maxUnavailable: 25%, nodeTimeout: 1h}, \
    sshPublicKey: {file: password}, deploymentManifest: '{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {b: c}}'";

proptest::proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_mangled_spec_is_refused_or_reads_the_same_once_stored(
        edits in proptest::collection::vec((0..RICH.len(), 0..6_usize, r"[\[\]{}:,&*!|'#0-9 \n-]{0,2}|~|1e999|4294967296|\PC"), 1..3),
    ) {
        let mut text = Vec::from_iter(RICH.chars());
        for (at, length, insertion) in edits {
            text.splice(at.min(text.len())..(at + length).min(text.len()), insertion.chars());
        }
        if let Ok(cluster) = read(&format!("{HEAD}metadata: {{name: dev}}\nspec: {{{}}}", String::from_iter(text))) {
            proptest::prop_assert_eq!(Draft::from_value(serde_json::json!(cluster)).cluster(), Ok(cluster));
        }
    }
}
