//! Answers the VolumeAttachments that the real attach/detach controller makes.

use std::sync::Arc;

use careen_kube::{Resource, Result, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    DRIVER, STOP_ANNOTATION, World,
    objects::{Attachment, Volume},
    pursue, take_time,
};

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Attached,
    Detached,
}

pub(super) async fn run(world: Arc<World>) {
    let goal = |attachment: &Attachment| match attachment.metadata.deletion_timestamp {
        Some(_) => Some(Goal::Detached),
        None => (!attachment.is_attached()).then_some(Goal::Attached),
    };
    pursue(
        world.informers.volume_attachments(),
        goal,
        |attachment, goal| reach(Arc::clone(&world), attachment, goal),
    )
    .await;
}

async fn reach(world: Arc<World>, attachment: Arc<Attachment>, goal: Goal) -> Result<()> {
    let patch = async |resource: Resource, patch: Value| {
        patiently(|| {
            world
                .client
                .patch::<IgnoredAny>(&resource, &attachment.metadata.name, &patch)
        })
        .await
        .map(drop)
    };
    let attachments = Resource::VOLUME_ATTACHMENTS;
    if goal == Goal::Attached {
        patch(
            attachments.clone(),
            json!({ "metadata": { "finalizers": [format!("{DRIVER}/attacher")] } }),
        )
        .await?;
        tokio::time::sleep(world.delays.attach).await;
        return patch(
            attachments.subresource("status"),
            json!({ "status": { "attached": true } }),
        )
        .await;
    }
    let volume = world
        .informers
        .persistent_volumes::<Volume>()
        .get(None, &attachment.spec.source.persistent_volume_name);
    if let Some(volume) = volume {
        take_time(&volume.metadata, STOP_ANNOTATION, world.delays.detach).await;
    }
    patch(attachments, json!({ "metadata": { "finalizers": null } })).await
}
