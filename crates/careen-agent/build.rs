use std::{env, fs, path::Path};

/// These hold secrets, so they get no `Debug` by which they could reach a log.
const SENSITIVE: [&str; 6] = [
    "KubernetesRequest",
    "KubernetesResponse",
    "Kubernetes",
    "ComputeConfiguration",
    "SSHPublicKey",
    "ContainerRegistry",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler
        .include_imports(true)
        .open_file("kubernetes.proto")?;
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("descriptors"),
        compiler.encode_file_descriptor_set(),
    )?;
    let sensitive = SENSITIVE.map(|name| format!(".moc.cloudagent.kubernetes.{name}"));
    Ok(tonic_prost_build::configure()
        .build_client(false)
        .skip_debug(sensitive)
        .compile_fds(compiler.file_descriptor_set())?)
}
