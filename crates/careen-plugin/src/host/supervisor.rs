//! Keeps a plugin ready to answer: one that is lost is started and initialised again, with backoff.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    connection::{Connection, Info},
    failure::Failure,
    logs::Log,
    process::describe_exit,
    source::{Launch, Source},
};
use crate::{Answer, call::Call};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A life this long resets the backoff.
const STEADY: Duration = Duration::from_secs(60);
/// A restart loses what the plugin keeps in memory, so one slow answer does not cause it.
const HANGS_BEFORE_RESTART: u32 = 3;

pub struct Hosted {
    launch: Launch,
    log: Arc<Log>,
    info: Info,
    config: Value,
    state: State,
    backoff: Duration,
}

enum State {
    Up(Box<Life>),
    Down { failure: Failure, until: Instant },
}

struct Life {
    connection: Connection,
    began: Instant,
    hangs: u32,
    has_been_called: bool,
}

impl State {
    fn up(connection: Connection) -> Self {
        Self::Up(Box::new(Life {
            connection,
            began: Instant::now(),
            hangs: 0,
            has_been_called: false,
        }))
    }
}

impl Hosted {
    /// Starts a plugin and learns its id. [`Self::init`] comes next.
    pub async fn start(launch: Launch) -> Result<Self, Failure> {
        let log = Arc::new(Log::new(launch.source.label()));
        let mut connection = Connection::open(&launch, &log).await?;
        match connection.info().await {
            Ok(info) => Ok(Self {
                launch,
                log,
                info,
                config: Value::Null,
                state: State::up(connection),
                backoff: FIRST_BACKOFF,
            }),
            Err(failure) => {
                connection.close().await;
                Err(failure)
            }
        }
    }

    pub fn id(&self) -> &str {
        &self.info.id
    }

    pub fn source(&self) -> &Source {
        &self.launch.source
    }

    pub async fn init(&mut self, config: Value) -> Result<(), Failure> {
        self.config = config;
        match &mut self.state {
            State::Up(life) => life.connection.init(&self.info, &self.config).await,
            State::Down { failure, .. } => Err(failure.clone()),
        }
    }

    pub async fn call(&mut self, call: Call<'_>) -> Result<Answer, Failure> {
        if let State::Up(life) = &mut self.state
            && let Some(status) = life.connection.exit()
        {
            let failure = Failure::Crashed(describe_exit(status));
            tracing::warn!("plugin {}: {failure}, and is started again", self.info.id);
            self.lose(failure, Duration::ZERO).await;
        }
        let mut result = self.attempt(call).await;
        // A service that has restarted, or a proxy that drops idle connections, is no reason to hold a node.
        if result.is_err() && matches!(&self.state, State::Up(life) if life.connection.was_closed())
        {
            self.lose(
                Failure::Unreachable("the connection was closed".into()),
                Duration::ZERO,
            )
            .await;
            result = self.attempt(call).await;
        }
        if let (Err(failure), State::Up(life)) = (&result, &mut self.state) {
            life.hangs += u32::from(matches!(failure, Failure::Hung(_)));
            let is_lost = match failure {
                Failure::Said(_) => false,
                // A hook that is still at work could overtake the next one.
                Failure::Hung(_) => call.is_hook() || life.hangs >= HANGS_BEFORE_RESTART,
                _ => true,
            };
            if is_lost {
                tracing::warn!(
                    "plugin {} is lost in {call}, and gets a new start: {failure}",
                    self.info.id
                );
                let pause = self.next_backoff();
                self.lose(failure.clone(), pause).await;
            }
        }
        result
    }

    async fn attempt(&mut self, call: Call<'_>) -> Result<Answer, Failure> {
        // A run that is leaving cannot wait out the backoff, and paces its own tries.
        let is_urgent = matches!(call, Call::PostDrain(_));
        if matches!(self.state, State::Down { until, .. } if is_urgent || until <= Instant::now()) {
            self.state = match self.restart().await {
                Ok(connection) => State::up(connection),
                Err(failure) => State::Down {
                    failure,
                    until: Instant::now() + self.next_backoff(),
                },
            };
        }
        match &mut self.state {
            State::Down { failure, .. } => Err(failure.clone()),
            State::Up(life) => {
                // Other hosts begin with this, and a plugin may count on it. A pending hook follows regardless.
                if !std::mem::replace(&mut life.has_been_called, true) && call != Call::IsSupported
                {
                    life.connection.call(Call::IsSupported).await?;
                }
                life.connection.call(call).await
            }
        }
    }

    async fn restart(&self) -> Result<Connection, Failure> {
        let mut connection = Connection::open(&self.launch, &self.log).await?;
        let ready = match connection.info().await {
            Ok(info) if info.id == self.info.id => connection.init(&info, &self.config).await,
            Ok(info) => Err(Failure::Info(format!("its id is now {}", info.id))),
            Err(failure) => Err(failure),
        };
        if let Err(failure) = ready {
            connection.close().await;
            return Err(failure);
        }
        Ok(connection)
    }

    fn next_backoff(&mut self) -> Duration {
        let was_steady = matches!(&self.state, State::Up(life) if life.began.elapsed() > STEADY);
        let pause = if was_steady {
            FIRST_BACKOFF
        } else {
            self.backoff
        };
        self.backoff = (pause * 2).min(LONGEST_BACKOFF);
        pause
    }

    async fn lose(&mut self, failure: Failure, pause: Duration) {
        let down = State::Down {
            failure,
            until: Instant::now() + pause,
        };
        if let State::Up(life) = std::mem::replace(&mut self.state, down) {
            life.connection.close().await;
        }
    }

    pub async fn stop(&mut self) {
        self.lose(
            Failure::Unreachable("it was stopped".into()),
            LONGEST_BACKOFF,
        )
        .await;
    }
}
