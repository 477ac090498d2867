use std::future::ready;

/// Any error. Its text, with its causes, becomes the blocker that the user sees.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A plugin's answer to a question.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Yes,
    /// With the reason, which may be empty. careen shows it; other hosts hear only "no".
    No(String),
}

impl Answer {
    pub fn no(reason: impl Into<String>) -> Self {
        Self::No(reason.into())
    }
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes {
            Self::Yes
        } else {
            Self::No(String::new())
        }
    }
}

/// An application's say in a drain. By default it agrees to everything and does nothing.
///
/// "No" and an error both hold the node, and the host asks again. The process may be restarted at
/// any time, so whatever must be remembered between two calls belongs outside it.
pub trait Plugin: Sized + Send + Sync + 'static {
    /// Names the plugin in blockers, and its part of the config file.
    const ID: &str;

    /// That part of the config file. A key that it does not have is an error.
    /// For a plugin with no settings there is [`NoConfig`](crate::NoConfig).
    type Config: Send;

    fn init(config: Self::Config) -> impl Future<Output = Result<Self>> + Send;

    /// Whether this cluster has what the plugin looks after. If not, it is passed over.
    fn is_supported(&self) -> impl Future<Output = Result<bool>> + Send {
        ready(Ok(true))
    }

    /// Whether the application is sound enough for any node to go.
    fn is_healthy(&self) -> impl Future<Output = Result<Answer>> + Send {
        ready(Ok(Answer::Yes))
    }

    /// Whether this node may go now. `careen plan` asks too, so it must change nothing.
    fn is_drain_ok(&self, _node: &str) -> impl Future<Output = Result<Answer>> + Send {
        ready(Ok(Answer::Yes))
    }

    /// The node is cordoned, and its pods leave once this succeeds. It must be safe to repeat.
    fn pre_drain(&self, _node: &str) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }

    /// The node is back, or the attempt is over. It must be safe to repeat, and to get without
    /// [`pre_drain`](Self::pre_drain).
    fn post_drain(&self, _node: &str) -> impl Future<Output = Result<()>> + Send {
        ready(Ok(()))
    }
}

/// An error and its causes, on one line.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) {
            text
        } else {
            format!("{text}: {cause}")
        }
    })
}
