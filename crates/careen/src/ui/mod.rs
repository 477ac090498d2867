//! Results go to standard output and progress to standard error: a live view on a terminal, plain lines elsewhere.

mod bar;
pub(crate) mod check;
#[cfg(all_commands)]
pub(crate) mod cluster;
mod frame;
mod handle;
pub(crate) mod history;
pub(crate) mod history_page;
mod html;
mod live;
mod logging;
mod narration;
pub(crate) mod page;
pub(crate) mod plan;
mod plan_nodes;
pub(crate) mod plugins;
mod printer;
pub(crate) mod summary;
mod text;
mod time_left;

pub(crate) use self::{
    handle::{Ui, Voice},
    logging::install_logging,
    text::{counted, passed_over},
};
