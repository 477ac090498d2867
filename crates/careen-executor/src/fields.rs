//! The protobuf fields that the model's types read.
//!
//! A field that a type gains must be added here. A test compares what protobuf and JSON give.

use careen_kube::{
    Field as F,
    Shape::{
        self, Boolean, Inline, IntOrString, Integer, List, Map, Message, Quantity, Text, Time,
    },
};
use careen_model::WatchedKind;

/// With none, the kind is read as JSON. That is for those of which there are few.
pub fn of(kind: WatchedKind) -> &'static [F] {
    match kind {
        WatchedKind::Pod => &[METADATA, F(2, "spec", POD_SPEC), F(3, "status", POD_STATUS)],
        WatchedKind::Node => &[
            METADATA,
            F(2, "spec", NODE_SPEC),
            F(3, "status", NODE_STATUS),
        ],
        WatchedKind::Deployment => &[
            METADATA,
            F(2, "spec", DEPLOYMENT_SPEC),
            F(3, "status", WORKLOAD_STATUS),
        ],
        WatchedKind::ReplicaSet => &[
            METADATA,
            F(2, "spec", REPLICA_SET_SPEC),
            F(3, "status", WORKLOAD_STATUS),
        ],
        WatchedKind::StatefulSet => &[METADATA, F(2, "spec", STATEFUL_SET_SPEC)],
        WatchedKind::PodDisruptionBudget => &[
            METADATA,
            F(2, "spec", BUDGET_SPEC),
            F(3, "status", BUDGET_STATUS),
        ],
        WatchedKind::Job => &[METADATA, F(2, "spec", JOB_SPEC), F(3, "status", JOB_STATUS)],
        WatchedKind::Service => &[METADATA, F(2, "spec", SERVICE_SPEC)],
        WatchedKind::PersistentVolumeClaim => &[METADATA, F(2, "spec", CLAIM_SPEC)],
        WatchedKind::PersistentVolume => &[METADATA, F(2, "spec", VOLUME_SPEC)],
        WatchedKind::VolumeAttachment => &[
            METADATA,
            F(2, "spec", ATTACHMENT_SPEC),
            F(3, "status", ATTACHMENT_STATUS),
        ],
        WatchedKind::NetworkPolicy
        | WatchedKind::ResourceQuota
        | WatchedKind::ValidatingWebhookConfiguration
        | WatchedKind::MutatingWebhookConfiguration
        | WatchedKind::Lease => &[],
    }
}

/// The kinds that are most of a large cluster.
pub(crate) fn is_bulky(kind: WatchedKind) -> bool {
    matches!(
        kind,
        WatchedKind::Pod | WatchedKind::Deployment | WatchedKind::ReplicaSet
    )
}

const PRESENT: Shape = Message(&[]);
const RESOURCES: Shape = Map(&Quantity);
const REQUIREMENTS: Shape = List(&Message(&[
    F(1, "key", Text),
    F(2, "operator", Text),
    F(3, "values", List(&Text)),
]));
const SELECTOR: Shape = Message(&[
    F(1, "matchLabels", Map(&Text)),
    F(2, "matchExpressions", REQUIREMENTS),
]);
const CONDITIONS: Shape = List(&Message(&[
    F(1, "type", Text),
    F(2, "status", Text),
    F(4, "lastTransitionTime", Time),
    F(5, "reason", Text),
    F(6, "message", Text),
]));

const OWNER: Shape = Message(&[
    F(1, "kind", Text),
    F(3, "name", Text),
    F(4, "uid", Text),
    F(5, "apiVersion", Text),
    F(6, "controller", Boolean),
    F(7, "blockOwnerDeletion", Boolean),
]);
const METADATA: F = F(1, "metadata", Message(METADATA_FIELDS));
const METADATA_FIELDS: &[F] = &[
    F(1, "name", Text),
    F(3, "namespace", Text),
    F(5, "uid", Text),
    F(6, "resourceVersion", Text),
    F(7, "generation", Integer),
    F(8, "creationTimestamp", Time),
    F(9, "deletionTimestamp", Time),
    F(10, "deletionGracePeriodSeconds", Integer),
    F(11, "labels", Map(&Text)),
    F(12, "annotations", Map(&Text)),
    F(13, "ownerReferences", List(&OWNER)),
    F(14, "finalizers", List(&Text)),
];

const POD_SPEC: Shape = Message(&[
    F(
        1,
        "volumes",
        List(&Message(&[F(1, "name", Text), F(2, "", VOLUME_SOURCE)])),
    ),
    F(2, "containers", CONTAINERS),
    F(3, "restartPolicy", Text),
    F(4, "terminationGracePeriodSeconds", Integer),
    F(7, "nodeSelector", Map(&Text)),
    F(10, "nodeName", Text),
    F(18, "affinity", AFFINITY),
    F(19, "schedulerName", Text),
    F(20, "initContainers", CONTAINERS),
    F(22, "tolerations", TOLERATIONS),
    F(24, "priorityClassName", Text),
    F(25, "priority", Integer),
    F(31, "preemptionPolicy", Text),
    F(32, "overhead", RESOURCES),
    F(33, "topologySpreadConstraints", List(&SPREAD)),
    F(39, "resourceClaims", List(&PRESENT)),
    F(40, "resources", REQUESTS_AND_LIMITS),
]);
const VOLUME_SOURCE: Shape = Inline(&[
    F(1, "hostPath", PRESENT),
    F(2, "emptyDir", Message(&[F(1, "medium", Text)])),
    F(3, "gcePersistentDisk", PRESENT),
    F(4, "awsElasticBlockStore", PRESENT),
    F(8, "iscsi", PRESENT),
    F(
        10,
        "persistentVolumeClaim",
        Message(&[F(1, "claimName", Text)]),
    ),
    F(11, "rbd", PRESENT),
    F(13, "cinder", PRESENT),
    F(17, "fc", PRESENT),
    F(20, "vsphereVolume", PRESENT),
    F(22, "azureDisk", PRESENT),
    F(24, "portworxVolume", PRESENT),
    F(29, "ephemeral", PRESENT),
]);
const REQUESTS_AND_LIMITS: Shape =
    Message(&[F(1, "limits", RESOURCES), F(2, "requests", RESOURCES)]);
const HOOK: Shape = Message(&[
    F(1, "exec", Message(&[F(1, "command", List(&Text))])),
    F(4, "sleep", Message(&[F(1, "seconds", Integer)])),
]);
const CONTAINERS: Shape = List(&Message(&[
    F(
        6,
        "ports",
        List(&Message(&[
            F(2, "hostPort", Integer),
            F(4, "protocol", Text),
        ])),
    ),
    F(8, "resources", REQUESTS_AND_LIMITS),
    F(12, "lifecycle", Message(&[F(2, "preStop", HOOK)])),
    F(24, "restartPolicy", Text),
]));
const TOLERATIONS: Shape = List(&Message(&[
    F(1, "key", Text),
    F(2, "operator", Text),
    F(3, "value", Text),
    F(4, "effect", Text),
]));
const AFFINITY: Shape = Message(&[
    F(1, "nodeAffinity", NODE_AFFINITY),
    F(2, "podAffinity", POD_AFFINITY),
    F(3, "podAntiAffinity", POD_AFFINITY),
]);
const NODE_TERM: Shape = Message(&[
    F(1, "matchExpressions", REQUIREMENTS),
    F(2, "matchFields", REQUIREMENTS),
]);
const NODE_AFFINITY: Shape = Message(&[F(
    1,
    "required",
    Message(&[F(1, "nodeSelectorTerms", List(&NODE_TERM))]),
)]);
const POD_TERM: Shape = Message(&[
    F(1, "labelSelector", SELECTOR),
    F(2, "namespaces", List(&Text)),
    F(3, "topologyKey", Text),
    F(4, "namespaceSelector", SELECTOR),
]);
const POD_AFFINITY: Shape = Message(&[F(1, "required", List(&POD_TERM))]);
const SPREAD: Shape = Message(&[
    F(1, "maxSkew", Integer),
    F(2, "topologyKey", Text),
    F(3, "whenUnsatisfiable", Text),
    F(4, "labelSelector", SELECTOR),
    F(5, "minDomains", Integer),
    F(6, "nodeAffinityPolicy", Text),
    F(7, "nodeTaintsPolicy", Text),
    F(8, "matchLabelKeys", List(&Text)),
]);
const POD_STATUS: Shape = Message(&[
    F(1, "phase", Text),
    F(2, "conditions", CONDITIONS),
    F(7, "startTime", Time),
    F(8, "containerStatuses", CONTAINER_STATUSES),
    F(10, "initContainerStatuses", CONTAINER_STATUSES),
    F(11, "nominatedNodeName", Text),
]);
const STATE: Shape = Message(&[
    F(1, "waiting", Message(&[F(1, "reason", Text)])),
    F(2, "running", Message(&[F(1, "startedAt", Time)])),
    F(3, "terminated", Message(&[F(1, "exitCode", Integer)])),
]);
const CONTAINER_STATUSES: Shape = List(&Message(&[
    F(2, "state", STATE),
    F(5, "restartCount", Integer),
]));

const TAINT: Shape = Message(&[
    F(1, "key", Text),
    F(2, "value", Text),
    F(3, "effect", Text),
    F(4, "timeAdded", Time),
]);
const NODE_SPEC: Shape = Message(&[
    F(3, "providerID", Text),
    F(4, "unschedulable", Boolean),
    F(5, "taints", List(&TAINT)),
]);
const NODE_STATUS: Shape = Message(&[
    F(2, "allocatable", RESOURCES),
    F(4, "conditions", CONDITIONS),
    F(
        7,
        "nodeInfo",
        Message(&[
            F(3, "bootID", Text),
            F(4, "kernelVersion", Text),
            F(5, "osImage", Text),
            F(7, "kubeletVersion", Text),
        ]),
    ),
]);

const TEMPLATE: F = F(
    3,
    "template",
    Message(&[F(2, "spec", Message(&[F(10, "nodeName", Text)]))]),
);
const STRATEGY: Shape = Message(&[F(
    2,
    "rollingUpdate",
    Message(&[
        F(1, "maxUnavailable", IntOrString),
        F(2, "maxSurge", IntOrString),
    ]),
)]);
const DEPLOYMENT_SPEC: Shape = Message(&[
    F(1, "replicas", Integer),
    TEMPLATE,
    F(4, "strategy", STRATEGY),
    F(5, "minReadySeconds", Integer),
]);
const REPLICA_SET_SPEC: Shape = Message(&[
    F(1, "replicas", Integer),
    TEMPLATE,
    F(4, "minReadySeconds", Integer),
]);
const STATEFUL_SET_SPEC: Shape = Message(&[
    F(1, "replicas", Integer),
    TEMPLATE,
    F(9, "minReadySeconds", Integer),
]);
const WORKLOAD_STATUS: Shape = Message(&[F(
    6,
    "conditions",
    List(&Message(&[
        F(1, "type", Text),
        F(2, "status", Text),
        F(5, "message", Text),
    ])),
)]);

const FAILURE_RULE: Shape = Message(&[
    F(1, "action", Text),
    F(
        2,
        "onExitCodes",
        Message(&[F(2, "operator", Text), F(3, "values", List(&Integer))]),
    ),
    F(
        3,
        "onPodConditions",
        List(&Message(&[F(1, "type", Text), F(2, "status", Text)])),
    ),
]);
const JOB_SPEC: Shape = Message(&[
    F(7, "backoffLimit", Integer),
    F(
        11,
        "podFailurePolicy",
        Message(&[F(1, "rules", List(&FAILURE_RULE))]),
    ),
    F(12, "backoffLimitPerIndex", Integer),
]);
const JOB_STATUS: Shape = Message(&[
    F(6, "failed", Integer),
    F(
        8,
        "uncountedTerminatedPods",
        Message(&[F(2, "failed", List(&Text))]),
    ),
]);

const SERVICE_SPEC: Shape = Message(&[
    F(2, "selector", Map(&Text)),
    F(11, "externalTrafficPolicy", Text),
    F(22, "internalTrafficPolicy", Text),
]);

const BUDGET_SPEC: Shape = Message(&[
    F(1, "minAvailable", IntOrString),
    F(2, "selector", SELECTOR),
    F(3, "maxUnavailable", IntOrString),
    F(4, "unhealthyPodEvictionPolicy", Text),
]);
const BUDGET_STATUS: Shape = Message(&[
    F(1, "observedGeneration", Integer),
    F(2, "disruptedPods", Map(&PRESENT)),
    F(3, "disruptionsAllowed", Integer),
    F(4, "currentHealthy", Integer),
    F(5, "desiredHealthy", Integer),
    F(6, "expectedPods", Integer),
    F(7, "conditions", CONDITIONS),
]);

const CLAIM_SPEC: Shape = Message(&[F(1, "accessModes", List(&Text)), F(3, "volumeName", Text)]);
const VOLUME_SPEC: Shape = Message(&[
    F(
        2,
        "",
        Inline(&[F(3, "hostPath", PRESENT), F(20, "local", PRESENT)]),
    ),
    F(9, "nodeAffinity", NODE_AFFINITY),
]);
const ATTACHMENT_SPEC: Shape = Message(&[
    F(1, "attacher", Text),
    F(2, "source", Message(&[F(1, "persistentVolumeName", Text)])),
    F(3, "nodeName", Text),
]);
const ATTACHMENT_STATUS: Shape = Message(&[F(4, "detachError", Message(&[F(2, "message", Text)]))]);
