use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request, or the set-up for it, failed. No variant holds an object's body or a secret.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("the credential plugin `{command}` failed: {cause}")]
    Credentials { command: String, cause: String },
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{0}")]
    Api(Box<Status>),
    #[error("cannot read the API server's reply: {0}")]
    Decode(String),
    #[error("cannot build the request: {0}")]
    Request(String),
    #[error("the informers were stopped")]
    Stopped,
}

impl Error {
    /// The server's refusal, if it answered at all.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether the same request may well succeed later: the server is away, busy or restarting.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
            || matches!(self.code(), Some(408 | 429 | 500..=599))
    }

    /// How long the server asked us to stay away.
    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.retry_after
    }

    pub(crate) fn config(cause: impl ToString) -> Self {
        Self::Config(cause.to_string())
    }

    /// Names the place only: serde's own message quotes the value, which may be a secret.
    pub(crate) fn decode(error: &serde_json::Error) -> Self {
        let what = if error.is_data() {
            "a field has an unexpected shape"
        } else {
            "it is not whole JSON"
        };
        Self::Decode(format!(
            "{what} at line {}, column {}",
            error.line(),
            error.column()
        ))
    }
}

/// A refusal by the API server, or by something in front of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Status {
    pub code: u16,
    pub reason: String,
    pub message: String,
    /// Each cause's reason (such as `DisruptionBudget`) and message.
    pub causes: Vec<(String, String)>,
    pub retry_after: Option<Duration>,
}

impl Status {
    /// The message of the cause with this reason.
    pub fn cause(&self, reason: &str) -> Option<&str> {
        self.causes
            .iter()
            .find(|(found, _)| found == reason)
            .map(|(_, message)| message.as_str())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Api(Box::new(status))
    }
}

/// The innermost cause: the outer ones only name the layers that it passed through.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decode_error_does_not_quote_the_value() {
        let error = serde_json::from_str::<u8>(r#""hunter2""#).unwrap_err();
        assert!(!Error::decode(&error).to_string().contains("hunter2"));
    }
}
