//! Stands in for what needs a machine: every node's kubelet, and a CSI attacher.

mod attacher;
mod kubelet;
pub(crate) mod objects;
mod shared;

use std::sync::Arc;

use careen_kube::{Client, Informers};
use tokio::task::JoinSet;

use self::shared::Shared;
pub use self::shared::{DRIVER, Delays, REBOOT_ANNOTATION, START_ANNOTATION, STOP_ANNOTATION};
use crate::error::Result;

pub(crate) struct Simulator {
    _tasks: JoinSet<()>,
}

impl Simulator {
    pub(crate) async fn start(client: Client, delays: Delays) -> Result<Self> {
        let shared = Arc::new(Shared {
            informers: Informers::new(client.clone()),
            client,
            delays,
        });
        shared.informers.pods::<objects::Pod>().synced().await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(kubelet::run(Arc::clone(&shared)));
        tasks.spawn(kubelet::follow_reboots(Arc::clone(&shared)));
        tasks.spawn(attacher::run(shared));
        Ok(Self { _tasks: tasks })
    }
}
