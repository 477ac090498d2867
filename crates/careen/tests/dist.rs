//! The files of a release, as a user's tools read them.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

#[allow(dead_code, reason = "it is shared with the other test programs")]
#[path = "rolls/harness/programs.rs"]
mod programs;

use std::{fs, path::Path, process::Command};

use serde_json::Value;
use xtask::dist::{self, Options, Target};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .env("CAREEN", env!("CARGO_BIN_EXE_careen"))
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_archives_the_chart_and_the_image_unpack_run_and_name_each_other() {
    let Some(helm) = programs::helm() else { return };
    for program in ["busybox", "dash", "dpkg-query", "ssh"] {
        if programs::or_skip(program, programs::on_path(program)).is_none() {
            return;
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path();
    let run = |script: &str| shell(out, script);
    let read = |file: &str| -> Value {
        serde_saphyr::from_str(&fs::read_to_string(out.join(file)).unwrap()).unwrap()
    };
    run("strip -o stripped \"$CAREEN\"; echo for a Mac >mac");
    let options = Options {
        out: out.to_owned(),
        download_url: Some("https://downloads.example/v/".into()),
        image: "registry.example/careen".into(),
        prebuilt: vec![(Target::DarwinArm64, out.join("mac"))],
    };
    let files = dist::make(Some(&out.join("stripped")), &options).unwrap();
    let sums = run("sha256sum --check --quiet SHA256SUMS; cat SHA256SUMS");
    assert_eq!(sums.lines().count(), files.len() - 1);

    let krew = read("careen.yaml");
    let platforms = krew["spec"]["platforms"].as_array().unwrap();
    let [linux, mac] = [0, 1].map(|index| {
        let text = |pointer| platforms[index].pointer(pointer).unwrap().as_str().unwrap();
        let archive = text("/uri")
            .strip_prefix("https://downloads.example/v/")
            .unwrap();
        assert!(sums.contains(&format!("{}  {archive}\n", text("/sha256"))));
        run(&format!("tar -xf {archive}"));
        out.join(text("/files/0/from"))
    });
    assert_eq!(platforms[1]["selector"]["matchLabels"]["os"], "darwin");
    assert_eq!(fs::read_to_string(mac).unwrap(), "for a Mac\n");
    let version = format!("careen {VERSION}\n");
    let unpacked = |script| shell(linux.parent().unwrap(), script);
    assert_eq!(unpacked("./careen --version"), version);
    assert!(
        unpacked("bash -ec '. completions/careen.bash; complete -p careen'").contains("_careen")
    );
    assert!(unpacked("cat man/man1/careen-roll.1").contains(r"max\-unavailable"));
    assert!(unpacked("cat docs/guides/installing.md").starts_with("# Installing"));
    let notices = unpacked("cat THIRD-PARTY-NOTICES");
    assert!(notices.contains("\ntokio v1.") && notices.contains("Tokio Contributors"));
    assert!(!notices.contains("\ninsta v"), "only the tests use it");

    let reference = format!("registry.example/careen:{VERSION}");
    let manifests = run(&format!(
        "{} template careen careen-{VERSION}.tgz --include-crds --kube-version 1.30.0",
        helm.display()
    ));
    assert!(manifests.contains(&format!("image: \"{reference}\"")));
    assert!(manifests.contains("kind: CustomResourceDefinition"));

    run(
        "tar -xf careen-*-image-*.tar; cd blobs/sha256; for blob in *; do echo \"$blob  $blob\"; done | sha256sum --check",
    );
    let blob = |it: &Value| format!("blobs/{}", it["digest"].as_str().unwrap().replace(':', "/"));
    let image = &read("index.json")["manifests"][0];
    assert_eq!(image["annotations"]["io.containerd.image.name"], reference);
    let layer = blob(&read(&blob(image))["layers"][0]);
    run(&format!("mkdir root; tar -xf {layer} -C root"));
    assert!(run("cat root/usr/share/doc/careen/THIRD-PARTY-NOTICES") == notices);
    if programs::or_skip("root", rustix::process::geteuid().is_root().then_some(())).is_some() {
        // `ssh` insists on a /dev/null, which a container is given.
        let inside = "sleep 0 && ssh -G host >/dev/null && careen --version";
        let script = format!(
            "install -D -m 666 /dev/null root/dev/null
            chroot --userspec 65534:65534 root /bin/env PATH=/usr/local/bin:/usr/bin sh -c '{inside}'"
        );
        assert_eq!(run(&script), version);
    }
}
