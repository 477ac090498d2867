//! A real Kubernetes control plane on loopback, with simulated nodes.
//!
//! etcd, `kube-apiserver`, `kube-controller-manager` and `kube-scheduler` run as plain processes:
//! no root and no container engine. Only what would need a machine is simulated: the kubelets and
//! a CSI attacher. A [`Sandbox`] leaves nothing behind, however the program that started it ends.
//! A [`PersistentCluster`] has several members, and stays until it is deleted.
//!
//! This crate serves careen's demo, its `sim` provider, tests and benchmarks. Its Rust interface is
//! not stable.

mod audit;
mod client;
mod components;
mod control_plane;
mod error;
mod fleet;
mod persistent;
mod referee;
pub mod rehearsal;
mod sandbox;
mod simulator;

pub use audit::AuditEntry;
pub use error::{Error, Result};
pub use fleet::{
    App, NodeSpec, POOL_LABEL, apply, create_namespace, local_volume, resource_of, set_node_ready,
    wait_until_ready,
};
pub use persistent::{Member, PersistentCluster, supervise_cluster};
pub use referee::{AppVerdict, Referee, Verdict};
pub use sandbox::{ApiServer, Sandbox};
pub use simulator::{DRIVER, Delays, REBOOT_ANNOTATION, START_ANNOTATION, STOP_ANNOTATION};
