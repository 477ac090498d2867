//! Runs what a persistent cluster's folder describes, until that description is gone.

use std::{collections::BTreeMap, path::Path, time::Duration};

use careen_bootstrap::{Doing, lock};
use careen_kube::Client;
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep};

use super::{
    balancer::Backends,
    cluster::PersistentCluster,
    member::Member,
    processes::{MemberProcesses, TICK},
    settings::KUBECONFIG,
};
use crate::{
    client::connect,
    error::Result,
    simulator::{Delays, Simulator},
};

const DELAYS: Delays = Delays {
    pod_start: Duration::from_secs(1),
    pod_stop: Duration::from_millis(500),
    attach: Duration::from_millis(500),
    detach: Duration::from_millis(500),
};

/// Runs the folder's cluster until it is deleted. The caller has
/// [taken charge](careen_bootstrap::supervisor::take_charge) of the folder.
pub async fn supervise_cluster(folder: &Path) -> Result<()> {
    let cluster = PersistentCluster::at(folder.to_owned());
    let Some(settings) = cluster.settings()? else {
        return Ok(());
    };
    let listener = TcpListener::bind(("127.0.0.1", settings.port))
        .await
        .doing(format_args!("listen on port {}", settings.port))?;
    let kubeconfig = folder.join(KUBECONFIG);
    let backends = Backends::default();
    let mut tasks = JoinSet::new();
    tasks.spawn(backends.clone().serve(listener));
    tasks.spawn(simulate(connect(&kubeconfig, None).await?));

    // A member's processes end when its sender is dropped.
    let mut running = BTreeMap::<String, watch::Sender<Member>>::new();
    while cluster.exists() {
        // A file that cannot be read just now is no reason to stop a member.
        if let Ok(members) = cluster.members() {
            running.retain(|name, _| members.iter().any(|member| member.name == *name));
            for member in members {
                if let Some(desired) = running.get(&member.name) {
                    desired.send_replace(member);
                    continue;
                }
                let Some(lock) = lock::try_take(&cluster.folder_of(&member.name).join(lock::FILE))
                else {
                    continue;
                };
                let api = connect(&kubeconfig, Some(member.api_url())).await?;
                let processes = MemberProcesses::new(
                    cluster.clone(),
                    settings.clone(),
                    backends.clone(),
                    api,
                    lock,
                );
                let name = member.name.clone();
                let (sender, receiver) = watch::channel(member);
                running.insert(name, sender);
                tasks.spawn(processes.run(receiver));
            }
        }
        while tasks.try_join_next().is_some() {}
        sleep(TICK).await;
    }
    tasks.shutdown().await;
    Ok(())
}

/// Starts the simulator once the API answers, and keeps it running.
async fn simulate(client: Client) {
    loop {
        if client.is_ready().await
            && let Ok(_simulator) = Simulator::start(client.clone(), DELAYS).await
        {
            std::future::pending::<()>().await;
        }
        sleep(TICK).await;
    }
}
