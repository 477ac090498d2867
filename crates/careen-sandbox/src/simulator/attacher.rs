//! Answers the VolumeAttachments that the real attach/detach controller makes.

use std::sync::Arc;

use careen_kube::{Resource, Result, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    objects::{Attachment, Volume},
    shared::{DRIVER, STOP_ANNOTATION, Shared, annotated_delay, run_per_object},
};

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Attached,
    Detached,
}

pub(super) async fn run(shared: Arc<Shared>) {
    let goal = |attachment: &Attachment| match attachment.metadata.deletion_timestamp {
        Some(_) => Some(Goal::Detached),
        None if attachment.is_attached() => None,
        None => Some(Goal::Attached),
    };
    run_per_object(
        shared.informers.volume_attachments(),
        goal,
        |attachment, goal| reach(Arc::clone(&shared), attachment, goal),
    )
    .await;
}

async fn reach(shared: Arc<Shared>, attachment: Arc<Attachment>, goal: Goal) -> Result<()> {
    let patch = async |resource: Resource, patch: Value| {
        patiently(|| {
            shared
                .client
                .patch::<IgnoredAny>(&resource, &attachment.metadata.name, &patch)
        })
        .await?;
        Ok(())
    };
    let attachments = Resource::VOLUME_ATTACHMENTS;
    if goal == Goal::Attached {
        patch(
            attachments.clone(),
            json!({ "metadata": { "finalizers": [format!("{DRIVER}/attacher")] } }),
        )
        .await?;
        tokio::time::sleep(shared.delays.attach).await;
        return patch(
            attachments.subresource("status"),
            json!({ "status": { "attached": true } }),
        )
        .await;
    }
    let volume = shared
        .informers
        .persistent_volumes::<Volume>()
        .get(None, &attachment.spec.source.persistent_volume_name);
    if let Some(volume) = volume {
        annotated_delay(&volume.metadata, STOP_ANNOTATION, shared.delays.detach).await;
    }
    patch(attachments, json!({ "metadata": { "finalizers": null } })).await
}
