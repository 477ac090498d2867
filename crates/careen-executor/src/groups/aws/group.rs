//! What the description of an Auto Scaling group says. No I/O.

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{
    AutoScalingGroup, Instance, LaunchTemplateSpecification, LifecycleState,
};

use careen_model::MaxSize;

pub(super) const REBALANCING: &str = "AZRebalance";

pub(super) struct Group(pub(super) AutoScalingGroup);

/// Whether the instance counts towards its group's desired capacity.
pub(super) fn is_live(instance: &Instance) -> bool {
    use LifecycleState::*;
    !matches!(
        instance.lifecycle_state(),
        Some(Terminating | TerminatingWait | TerminatingProceed | TerminatingRetained | Terminated)
            | Some(Detaching | Detached | EnteringStandby | Standby)
    )
}

pub(super) fn id_of(instance: &Instance) -> &str {
    instance.instance_id().unwrap_or_default()
}

impl Group {
    pub(super) fn name(&self) -> &str {
        self.0.auto_scaling_group_name().unwrap_or_default()
    }

    pub(super) fn desired(&self) -> i32 {
        self.0.desired_capacity().unwrap_or(0)
    }

    pub(super) fn max_size(&self) -> i32 {
        self.0.max_size().unwrap_or(0)
    }

    /// `None` if the maximum is as it was, or if someone else has changed it.
    pub(super) fn max_size_to_restore(&self, before: MaxSize) -> Option<i32> {
        // An autoscaler may have used the room meanwhile, and a lower maximum would end its instances.
        let lowest = before.own.max(self.desired());
        (lowest < self.max_size() && self.max_size() <= before.raised_to).then_some(lowest)
    }

    pub(super) fn has_several_zones(&self) -> bool {
        self.0.availability_zones().len() > 1
    }

    pub(super) fn is_suspended(&self, process: &str) -> bool {
        let mut suspended = self.0.suspended_processes().iter();
        suspended.any(|it| it.process_name() == Some(process))
    }

    /// An extra instance in one zone could make it end an undrained one, to even the zones out.
    pub(super) fn rebalances(&self) -> bool {
        self.has_several_zones() && !self.is_suspended(REBALANCING)
    }

    pub(super) fn instance(&self, id: &str) -> Option<&Instance> {
        self.0.instances().iter().find(|it| id_of(it) == id)
    }

    pub(super) fn live_instances(&self) -> impl Iterator<Item = &Instance> {
        self.0.instances().iter().filter(|it| is_live(it))
    }

    /// It is trying to launch an instance that it does not list yet.
    pub(super) fn is_short(&self) -> bool {
        usize::try_from(self.desired()).is_ok_and(|desired| self.live_instances().count() < desired)
    }

    pub(super) fn new_instance(&self, zone: &str, others: &BTreeSet<String>) -> Option<&Instance> {
        self.live_instances()
            .find(|it| it.availability_zone() == Some(zone) && !others.contains(id_of(it)))
    }

    /// Why none of its instances can be replaced.
    pub(super) fn obstacle(&self) -> Option<String> {
        let mut tags = self.0.tags().iter();
        if tags.any(|tag| tag.key() == Some("eks:nodegroup-name")) {
            return Some(MANAGED_BY_EKS.into());
        }
        let process = ["Launch", "Terminate"]
            .into_iter()
            .find(|it| self.is_suspended(it))?;
        Some(format!(
            "the process {process} of its group {} is suspended",
            self.name()
        ))
    }

    /// Why it cannot be asked for one more instance in a certain zone. The limits of `LaunchInstances`
    /// are from <https://docs.aws.amazon.com/autoscaling/ec2/userguide/launch-instances-synchronously.html>.
    pub(super) fn obstacle_to_surge(&self) -> Option<String> {
        let is_weighted = self
            .0
            .desired_capacity_type()
            .is_some_and(|it| it != "units")
            || self
                .live_instances()
                .any(|it| it.weighted_capacity().is_some_and(|it| it != "1"));
        let distribution = self
            .0
            .mixed_instances_policy()
            .and_then(|it| it.instances_distribution());
        let mixes_markets = distribution.is_some_and(|it| {
            let base = it.on_demand_base_capacity().unwrap_or(0);
            let share = it.on_demand_percentage_above_base_capacity().unwrap_or(100);
            share < 100 && (share > 0 || base > 0)
        });
        let why = if is_weighted {
            "counts its capacity by weights"
        } else if self.0.warm_pool_configuration().is_some() {
            // A warm instance may have a Node already, and then cannot be told from the old ones.
            "has a warm pool"
        } else if !self.has_several_zones() {
            return None;
        } else if self.0.launch_configuration_name().is_some() {
            "has several zones and a launch configuration"
        } else if mixes_markets {
            "has several zones and mixes On-Demand and Spot instances"
        } else {
            return None;
        };
        Some(format!(
            "its group {} {why}, so it cannot be asked for one new instance in the same zone; give --max-surge 0",
            self.name()
        ))
    }

    /// What it would start an instance of this type from.
    pub(super) fn template_for(&self, instance: &Instance) -> Option<&LaunchTemplateSpecification> {
        let Some(mixed) = self
            .0
            .mixed_instances_policy()
            .and_then(|it| it.launch_template())
        else {
            return self.0.launch_template();
        };
        let mut overrides = mixed.overrides().iter();
        let of_type = overrides.find(|it| it.instance_type() == instance.instance_type());
        let own = of_type.and_then(|it| it.launch_template_specification());
        own.or(mixed.launch_template_specification())
    }
}

pub(super) const MANAGED_BY_EKS: &str = "it is in a node group that EKS manages, and replaces with `aws eks update-nodegroup-version`; `careen guard` keeps the apps up meanwhile";

#[cfg(test)]
mod tests {
    use aws_sdk_autoscaling::types::{
        InstancesDistribution, MixedInstancesPolicy, WarmPoolConfiguration,
        builders::AutoScalingGroupBuilder,
    };

    use super::*;

    fn in_zones(zones: &str) -> AutoScalingGroupBuilder {
        let zones = zones.chars().map(String::from).collect();
        AutoScalingGroup::builder().set_availability_zones(Some(zones))
    }

    fn on_demand(base: i32, share: i32) -> MixedInstancesPolicy {
        let distribution = InstancesDistribution::builder()
            .on_demand_base_capacity(base)
            .on_demand_percentage_above_base_capacity(share);
        let policy = MixedInstancesPolicy::builder();
        policy.instances_distribution(distribution.build()).build()
    }

    #[test]
    fn a_surge_needs_a_way_to_get_one_instance_in_one_zone() {
        let warm_pool = || WarmPoolConfiguration::builder().build();
        let weighted = Instance::builder().weighted_capacity("4").build();
        for (group, obstacle) in [
            (in_zones("ab"), None),
            (in_zones("a").launch_configuration_name("old"), None),
            (in_zones("ab").mixed_instances_policy(on_demand(0, 0)), None),
            (
                in_zones("ab").mixed_instances_policy(on_demand(2, 100)),
                None,
            ),
            (
                in_zones("ab").mixed_instances_policy(on_demand(1, 0)),
                Some("Spot"),
            ),
            (
                in_zones("ab").launch_configuration_name("old"),
                Some("launch configuration"),
            ),
            (
                in_zones("a").warm_pool_configuration(warm_pool()),
                Some("warm pool"),
            ),
            (in_zones("a").desired_capacity_type("vcpu"), Some("weights")),
            (in_zones("a").instances(weighted), Some("weights")),
        ] {
            let found = Group(group.build()).obstacle_to_surge();
            match obstacle {
                Some(word) => assert!(found.is_some_and(|it| it.contains(word)), "{word}"),
                None => assert_eq!(found, None),
            }
        }
    }

    #[test]
    fn only_a_maximum_that_careen_has_raised_is_lowered() {
        let before = MaxSize {
            own: 5,
            raised_to: 7,
        };
        for (desired, max_size, restored) in [
            (5, 7, Some(5)),
            (6, 7, Some(6)),
            (5, 5, None),
            (3, 4, None),
            (5, 50, None),
        ] {
            let group = Group(
                in_zones("a")
                    .desired_capacity(desired)
                    .max_size(max_size)
                    .build(),
            );
            assert_eq!(
                group.max_size_to_restore(before),
                restored,
                "{desired} of {max_size}"
            );
        }
    }

    #[test]
    fn an_instance_that_a_lifecycle_hook_holds_on_its_way_out_does_not_count() {
        let instance = |id: &str, state| {
            let builder = Instance::builder().instance_id(id).availability_zone("a");
            builder.lifecycle_state(state).build()
        };
        let group = in_zones("a")
            .desired_capacity(2)
            .instances(instance("i-old", LifecycleState::TerminatingWait))
            .instances(instance("i-new", LifecycleState::PendingWait));
        let group = Group(group.build());
        assert!(group.is_short());
        assert_eq!(
            group.new_instance("a", &BTreeSet::new()).map(id_of),
            Some("i-new")
        );
        assert_eq!(group.new_instance("b", &BTreeSet::new()), None);
    }
}
