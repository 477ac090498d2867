use std::fmt;

use crate::{Answer, Plugin, Result};

/// One of the calls that follow `Init`, with its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call<'a> {
    IsSupported,
    IsHealthy,
    IsDrainOk(&'a str),
    PreDrain(&'a str),
    PostDrain(&'a str),
}

impl<'a> Call<'a> {
    pub fn node(self) -> Option<&'a str> {
        match self {
            Self::IsSupported | Self::IsHealthy => None,
            Self::IsDrainOk(node) | Self::PreDrain(node) | Self::PostDrain(node) => Some(node),
        }
    }

    pub fn is_hook(self) -> bool {
        matches!(self, Self::PreDrain(_) | Self::PostDrain(_))
    }

    /// A hook that succeeds answers [`Answer::Yes`].
    pub async fn put_to(self, plugin: &impl Plugin) -> Result<Answer> {
        match self {
            Self::IsSupported => plugin.is_supported().await.map(Answer::from),
            Self::IsHealthy => plugin.is_healthy().await,
            Self::IsDrainOk(node) => plugin.is_drain_ok(node).await,
            Self::PreDrain(node) => plugin.pre_drain(node).await.map(|()| Answer::Yes),
            Self::PostDrain(node) => plugin.post_drain(node).await.map(|()| Answer::Yes),
        }
    }
}

/// The method's name.
impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IsSupported => "IsSupported",
            Self::IsHealthy => "IsHealthy",
            Self::IsDrainOk(_) => "IsDrainOk",
            Self::PreDrain(_) => "PreDrain",
            Self::PostDrain(_) => "PostDrain",
        })
    }
}
