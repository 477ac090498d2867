//! A Kubernetes API client for programs that run long and must not hurt the server.
//!
//! - [`Client`] connects as kubectl does, keeps to a [`RateLimit`], renews its credentials and
//!   never retries unseen: a 429 from a disruption budget is an answer.
//! - Its typed operations cover nodes, pods, evictions and a few workload kinds. The generic
//!   verbs ([`Client::get`], [`Client::list`], …) take any [`Resource`] and any serde type.
//! - [`Informers`] shares one watch a kind among any number of subscribers, and caches the type
//!   that the caller chooses.
//!
//! ```no_run
//! use careen_kube::{Client, ConnectOptions, Informers};
//!
//! #[derive(serde::Deserialize)]
//! struct Named { metadata: Metadata }
//! #[derive(serde::Deserialize)]
//! struct Metadata { name: String }
//!
//! # async fn example() -> Result<(), careen_kube::Error> {
//! let client = Client::connect(&ConnectOptions::default()).await?;
//! let informers = Informers::new(client);
//! let pods = informers.pods::<Named>();
//! pods.synced().await?;
//! for pod in pods.on_node("worker-1") {
//!     println!("{}", pod.metadata.name);
//! }
//! # Ok(()) }
//! ```

mod access;
mod client;
mod clock;
mod config;
mod credentials;
mod delete_options;
mod error;
mod eviction;
mod informer;
mod kubeconfig;
mod operations;
mod pages;
mod protobuf;
mod proxy;
mod rate_limit;
mod refusal;
mod resource;
mod retry;
mod tls;
mod transport;
mod verbs;

pub use client::Client;
pub use config::ConnectOptions;
pub use delete_options::DeleteOptions;
pub use error::{Error, Result, Status};
pub use eviction::{EvictionVersion, PodId};
pub use informer::{Event, Informer, Informers, Subscription};
pub use k8s_openapi;
pub use operations::NodeLister;
#[doc(hidden)]
pub use protobuf::{Field, Shape};
#[doc(hidden)]
pub use proxy::proxy_from_environment;
pub use rate_limit::RateLimit;
pub use resource::{Resource, Selectors};
pub use retry::patiently;
