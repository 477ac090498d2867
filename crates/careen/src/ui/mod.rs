//! Results go to standard output and progress to standard error: a live view on a terminal, plain lines elsewhere.

mod bar;
#[cfg(all_commands)]
pub(crate) mod cluster;
mod frame;
mod handle;
mod live;
mod logging;
mod narration;
pub(crate) mod page;
pub(crate) mod plan;
pub(crate) mod plugins;
mod printer;
pub(crate) mod summary;
mod text;

pub(crate) use self::{
    handle::{Ui, Voice},
    logging::install_logging,
    text::counted,
};
