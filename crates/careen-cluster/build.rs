fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    Ok(tonic_prost_build::configure()
        .build_server(false)
        .compile_fds(protox::compile(["etcd.proto"], ["proto"])?)?)
}
