//! The sandbox's copies of PersistentVolumes and their claims.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    json::{elements, merged, pick, text, with_spec},
    source::Source,
};
use crate::simulator::DRIVER;

pub(super) struct BoundVolume<'a> {
    volume: &'a Value,
    claim: &'a Value,
    has_attachment: bool,
}

/// Volumes without a claim play no part in a roll.
pub(super) fn bound_volumes<'a>(source: &Source<'a>) -> Vec<BoundVolume<'a>> {
    let claims: BTreeMap<_, _> = source
        .all("PersistentVolumeClaim")
        .map(|claim| (text(&claim["spec"]["volumeName"]), claim))
        .collect();
    let attached: BTreeSet<_> = source
        .all("VolumeAttachment")
        .map(|it| text(&it["spec"]["source"]["persistentVolumeName"]))
        .collect();
    let mut bound = Vec::new();
    for volume in source.all("PersistentVolume") {
        let name = text(&volume["metadata"]["name"]);
        if let Some(claim) = claims.get(name) {
            bound.push(BoundVolume {
                volume,
                claim,
                has_attachment: attached.contains(name),
            });
        }
    }
    bound
}

/// How many of the volumes the sandbox's controllers will attach for these pods.
pub(super) fn expected_attachments(volumes: &[BoundVolume], pods: &[&Value]) -> usize {
    let mut mounted = BTreeSet::new();
    for pod in pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"].is_string())
    {
        let namespace = text(&pod["metadata"]["namespace"]);
        for volume in elements(&pod["spec"]["volumes"]) {
            mounted.insert((
                namespace,
                text(&volume["persistentVolumeClaim"]["claimName"]),
            ));
        }
    }
    let is_mounted = |claim: &Value| {
        let metadata = &claim["metadata"];
        mounted.contains(&(text(&metadata["namespace"]), text(&metadata["name"])))
    };
    volumes
        .iter()
        .filter(|it| it.has_attachment && is_mounted(it.claim))
        .count()
}

pub(super) fn copy_volume(bound: &BoundVolume) -> Value {
    let BoundVolume {
        volume,
        claim,
        has_attachment,
    } = *bound;
    let spec = &volume["spec"];
    let source = if has_attachment {
        json!({ "csi": { "driver": DRIVER, "volumeHandle": volume["metadata"]["uid"] } })
    } else if spec["local"].is_object() || spec["hostPath"].is_object() {
        json!({ "hostPath": { "path": "/rehearsal" } })
    } else {
        json!({ "nfs": { "server": "rehearsal.invalid", "path": "/" } })
    };
    let binding = json!({
        "claimRef": pick(&claim["metadata"], "namespace name", json!({})),
        "capacity": { "storage": claim["spec"]["resources"]["requests"]["storage"] },
    });
    with_spec(
        volume,
        pick(spec, "accessModes nodeAffinity", merged(&source, binding)),
    )
}

pub(super) fn copy_claim(claim: &Value) -> Value {
    let no_class = json!({ "storageClassName": "" });
    with_spec(
        claim,
        pick(&claim["spec"], "accessModes resources volumeName", no_class),
    )
}
