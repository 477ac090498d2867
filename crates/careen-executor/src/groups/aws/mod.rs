//! Amazon EC2 Auto Scaling groups.
//!
//! A group of one zone grows by a higher desired capacity. That cannot choose among several zones,
//! so such a group is asked with `LaunchInstances`. An instance is ended by its ID, which scale-in
//! protection does not prevent and lifecycle hooks still see. No instance is put on standby or
//! detached, because both take it out of its load balancers at once.

mod api;
mod auto_scaling;
mod group;
mod instance;
mod launch_template;

pub(super) use self::auto_scaling::AutoScaling;
