//! Real clusters, made by kubeadm. This is one provider, on the hosts of any [`HostSource`].

mod addons;
mod archive;
mod bootstrapper;
mod command;
mod config;
mod create;
mod endpoint;
mod etcd;
mod etcd_upgrade;
mod facts;
mod files;
mod host;
mod host_source;
mod images;
pub(crate) mod keys;
mod probe;
mod provider;
mod releases;
mod restore;
mod retry;
mod review;
mod software;
mod upgrade;
mod upkeep;

pub(in crate::providers) use self::{command::HostCommand, facts::Facts, host::Host};
pub(super) use self::{
    endpoint::{API_PORT, Endpoint},
    host_source::HostSource,
    provider::Kubeadm,
};
