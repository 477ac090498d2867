//! Programs that are not careen's: the Go plugin and host, and the SDK's example.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use super::{
    CAREEN, Pool,
    programs::{on_path, or_skip},
};

fn build(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A program of `tests/go`. `None` without Go.
pub(crate) fn go_program(name: &str) -> Option<PathBuf> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let folder = || {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/go");
        let folder = concat!(env!("CARGO_TARGET_TMPDIR"), "/go/");
        build(
            Command::new("go")
                .args(["build", "-buildvcs=false", "-o", folder, "./..."])
                .current_dir(source),
        );
        folder.into()
    };
    or_skip("go", on_path("go")).map(|_| BUILT.get_or_init(folder).join(name))
}

pub(crate) fn example_plugin() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let path = Path::new(CAREEN).with_file_name("examples/hold-file");
        // `cargo test --workspace` has built it, but a narrower command has not.
        if !path.exists() {
            let release = (!cfg!(debug_assertions)).then_some("--release");
            build(
                Command::new(env!("CARGO"))
                    .args(["build", "--workspace", "--example", "hold-file"])
                    .args(release),
            );
        }
        path
    })
}

impl Pool {
    /// A pool whose config file, in the default place, has the Go plugin under the id `array`.
    pub(crate) async fn with_go_plugin(name: &str, zones: &str) -> Option<Self> {
        let program = go_program("plugin")?;
        let pool = Self::new(name, zones).await;
        std::os::unix::fs::symlink(program, pool.path("array")).unwrap();
        pool.configure("sources: [{path: ~/array}]");
        Some(pool)
    }

    pub(crate) fn configure(&self, config: &str) {
        self.write(".config/careen/config.yaml", config);
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        std::fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        std::fs::write(self.path(file), text).unwrap();
    }

    pub(crate) fn remove(&self, file: &str) {
        std::fs::remove_file(self.path(file)).unwrap();
    }

    /// The calls since this was last asked, with the nodes' names cut to `n0` and so on.
    pub(crate) fn take_calls(&self) -> Vec<String> {
        let calls = self
            .lines("calls")
            .iter()
            .map(|line| line.replace(&format!("{}-", self.name), ""))
            .collect();
        self.touch("calls");
        calls
    }

    pub(crate) fn take_hooks(&self) -> Vec<String> {
        self.take_calls()
            .into_iter()
            .filter(|call| call.starts_with("PreDrain") || call.starts_with("PostDrain"))
            .collect()
    }
}
