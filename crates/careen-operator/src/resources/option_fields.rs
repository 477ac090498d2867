//! Where each kind has the options that a remedy can name.

use careen_planner::OptionName;

use super::kind::Kind;

/// Returns the field's path below `spec`, or `None` if the kind lacks the option.
pub(super) fn field_of(kind: Kind, option: OptionName) -> Option<&'static str> {
    match kind {
        Kind::NodeMaintenance => pod_field(option),
        Kind::MaintenancePolicy => policy_field(option),
        Kind::Roll => roll_field(option),
        Kind::Cluster => cluster_field(option),
    }
}

/// What a user of this kind does where a user of the program runs the same command again.
pub(super) fn try_again(kind: Kind) -> &'static str {
    match kind {
        Kind::Roll => "raise `attempt`",
        Kind::NodeMaintenance | Kind::MaintenancePolicy | Kind::Cluster => {
            "wait for the operator to try again"
        }
    }
}

fn pod_field(option: OptionName) -> Option<&'static str> {
    match option {
        OptionName::AllowDowntime => Some("pods.allowDowntime"),
        OptionName::DeleteEmptydirData => Some("pods.deleteEmptydirData"),
        OptionName::EmptydirOk => Some("pods.emptydirOk"),
        OptionName::EndpointWait => Some("pods.endpointWait"),
        OptionName::FinishWait => Some("pods.finishWait"),
        OptionName::Force => Some("pods.force"),
        OptionName::GracePeriod => Some("pods.gracePeriod"),
        OptionName::IgnoreHolds => Some("pods.ignoreHolds"),
        OptionName::SkipWaitForDeleteTimeout => Some("pods.skipWaitForDeleteTimeout"),
        _ => None,
    }
}

fn policy_field(option: OptionName) -> Option<&'static str> {
    match option {
        OptionName::AnyDomain => Some("anyDomain"),
        OptionName::IgnoreForecast => Some("ignoreForecast"),
        OptionName::InPlace => Some("inPlace"),
        OptionName::MaxUnavailable => Some("maxUnavailable"),
        _ => pod_field(option),
    }
}

fn roll_field(option: OptionName) -> Option<&'static str> {
    match option {
        OptionName::DeleteLocalVolumes => Some("deleteLocalVolumes"),
        OptionName::RebootImage => Some("reboot.image"),
        _ => policy_field(option),
    }
}

fn cluster_field(option: OptionName) -> Option<&'static str> {
    match option {
        OptionName::AllowDowntime => Some("rollout.allowDowntime"),
        OptionName::DeleteEmptydirData => Some("rollout.deleteEmptydirData"),
        OptionName::DeleteLocalVolumes => Some("rollout.deleteLocalVolumes"),
        OptionName::FinishWait => Some("rollout.finishWait"),
        OptionName::Force => Some("rollout.force"),
        OptionName::IgnoreHolds => Some("rollout.ignoreHolds"),
        OptionName::MaxUnavailable => Some("rollout.maxUnavailable"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::crds::crds;

    #[test]
    fn every_field_is_in_its_crd() {
        for (kind, crd) in Kind::ALL.into_iter().zip(crds()) {
            let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            for option in OptionName::ALL {
                let Some(path) = field_of(kind, option) else {
                    continue;
                };
                let mut schema = &root["properties"]["spec"];
                for name in path.split('.') {
                    schema = &schema["properties"][name];
                }
                assert!(schema.is_object(), "{kind} has no {path}");
            }
        }
    }
}
