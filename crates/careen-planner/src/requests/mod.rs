//! The requests that were sent, their answers, and when each may be sent again.

mod request;
mod subject;
mod table;

pub(crate) use self::{request::Request, subject::Subject, table::Requests};
