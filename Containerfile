# For a machine on which `cargo xtask dist` cannot make the image, such as a Mac. Both give the same paths and user.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY xtask xtask
RUN cargo build --release --locked

# The shell is for gates and sentinel commands, and ssh for clusters on your own hosts.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates openssh-client && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/careen /usr/local/bin/careen
USER 65534:65534
ENTRYPOINT ["careen"]
