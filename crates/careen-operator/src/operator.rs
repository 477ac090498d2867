//! Wins the election, and then keeps a controller at work for each object.

use std::{
    cell::RefCell, collections::BTreeMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration,
};

use careen_cluster::Clusters;
use careen_kube::Client;
use careen_plan::Reboot;
use careen_roll::{Machines, PluginSetup, Session, Webhook};
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    Result,
    controllers::{self, Standing, janitor, nodes},
    election::Leadership,
    resources::Kind,
    telemetry::{self, Notifier, Probes},
    world::World,
};

/// How often controllers look at the caches and the clock. That sends no request.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// Within a pod's usual grace period.
const TIME_TO_STOP: Duration = Duration::from_secs(15);

pub struct Settings {
    /// For Jobs, Clusters and their Secrets.
    pub namespace: String,
    pub state_namespace: String,
    pub listen: SocketAddr,
    /// The node that this process runs on, if it is a pod.
    pub node: Option<String>,
    pub plugins: PluginSetup,
    /// The cluster that has Cluster API's Machines.
    pub management: Client,
    /// Shell commands, by the name that a spec gives.
    pub gates: BTreeMap<String, String>,
    pub reboot: Reboot,
    pub allows_jobs: bool,
    /// `None` leaves Cluster objects alone.
    pub clusters: Option<Clusters>,
    pub webhook: Option<Webhook>,
    /// For notifications.
    pub cluster_name: String,
    /// How long a blocker lasts before it is worth one.
    pub notify_after: Duration,
    /// For tests: a file with the time that policies go by.
    pub clock: Option<PathBuf>,
}

/// What all controllers share.
pub(crate) struct Operator {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) world: World,
    pub(crate) probes: Arc<Probes>,
    pub(crate) notifier: Notifier,
    pub(crate) stop: CancellationToken,
    /// What each controller has in hand, by the name of its object's roll.
    pub(crate) standings: RefCell<BTreeMap<String, Standing>>,
}

/// The election has a client of its own, so that a busy roll cannot use up its rate limit.
pub async fn serve(
    client: Client,
    for_election: Client,
    mut settings: Settings,
    stop: CancellationToken,
) -> Result<()> {
    let probes = Arc::new(Probes::new(client.clone()));
    let _server = telemetry::listen(settings.listen, Arc::clone(&probes)).await?;
    let election = Leadership::win(for_election, &settings.state_namespace, || {
        probes.become_ready();
        tracing::info!("on standby");
    });
    let Some(mut leadership) = stop.run_until_cancelled(election).await.transpose()? else {
        return Ok(());
    };
    let work = async {
        let Some(world) = stop
            .run_until_cancelled(World::watch(&client, &settings))
            .await
            .transpose()?
        else {
            return Ok(());
        };
        tracing::info!("leading");
        let notifier = Notifier::new(settings.webhook.take(), settings.cluster_name.clone());
        let operator = Operator {
            client,
            settings,
            world,
            probes,
            notifier,
            stop: CancellationToken::new(),
            standings: RefCell::default(),
        };
        tokio::select! {
            () = operator.lead() => {}
            () = operator.wind_down(&stop) => {}
        }
        Ok(())
    };
    // The work is dropped wherever it is. All of it is made to go on after a crash.
    let result = tokio::select! {
        biased;
        deposed = leadership.keep() => return Err(deposed),
        result = work => result,
    };
    leadership.resign().await;
    result
}

impl Operator {
    /// Returns once it has been stopped, and its controllers have put back what they can.
    async fn lead(&self) {
        let attend = async {
            let (mut running, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(TICK));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !(self.stop.is_cancelled() && running.is_empty()) {
                for kind in Kind::ALL.into_iter().filter(|_| !self.stop.is_cancelled()) {
                    for object in self.world.all(kind) {
                        self.standings
                            .borrow_mut()
                            .entry(object.roll_name())
                            .or_insert_with(|| {
                                running.push(controllers::attend(self, kind, object));
                                Standing::default()
                            });
                    }
                }
                loop {
                    tokio::select! {
                        Some(roll) = running.next() => drop(self.standings.borrow_mut().remove(&roll)),
                        _ = ticks.tick() => break,
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = attend => {}
            _ = async { tokio::join!(janitor::work(self), nodes::work(self)) } => {}
        }
    }

    /// A leader that its own drain evicts leaves all as it is: the next one goes on from there.
    async fn wind_down(&self, stop: &CancellationToken) {
        stop.cancelled().await;
        let own = self
            .settings
            .node
            .as_ref()
            .and_then(|name| self.world.node(name));
        if !own.is_some_and(|node| node.core.cordoned) {
            self.stop.cancel();
            sleep(TIME_TO_STOP).await;
        }
    }

    /// The time that windows and cooldowns go by.
    pub(crate) fn now(&self) -> Timestamp {
        let injected = self
            .settings
            .clock
            .as_ref()
            .and_then(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
        injected.unwrap_or_else(|| self.client.now())
    }

    /// With no plugins, and nobody listening.
    pub(crate) fn session(&self) -> Session {
        Session {
            client: self.client.clone(),
            state_namespace: self.settings.state_namespace.clone(),
            plugins: Arc::default(),
            machines: Arc::new(Machines::new(self.settings.management.clone())),
            stop: self.stop.child_token(),
            observer: Arc::new(|_| {}),
        }
    }

    /// The plugins run only for as long as there is work.
    pub(crate) async fn with_plugins<T>(
        &self,
        mut session: Session,
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        if !self.settings.plugins.is_empty() {
            session.plugins = Arc::new(
                self.settings
                    .plugins
                    .load()
                    .await?
                    .without_failures()
                    .await?
                    .attach(&session)
                    .await?,
            );
        }
        let result = work(&session).await;
        session.plugins.stop().await;
        result
    }
}
