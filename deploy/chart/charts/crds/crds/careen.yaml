---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemaintenances.careen.dev
spec:
  group: careen.dev
  names:
    categories:
    - careen
    kind: NodeMaintenance
    plural: nodemaintenances
    singular: nodemaintenance
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The state that one node is to be in. Deleting this uncordons the node.
        properties:
          spec:
            description: The state that one node is to be in. Deleting this uncordons the node.
            properties:
              nodeName:
                description: The node. It cannot change.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: it cannot change
                  rule: self == oldSelf
              pods:
                description: How pods leave a node.
                properties:
                  allowDowntime:
                    description: Evict even where that takes an app down.
                    type: boolean
                  deleteEmptydirData:
                    description: Also evict pods that would lose an emptyDir's data.
                    type: boolean
                  disableEviction:
                    description: >-
                      Delete pods instead of evicting them, whatever their budgets say. The operator
                      needs a further right for that.
                    type: boolean
                  emptydirOk:
                    description: >-
                      The emptyDir volumes whose data may go, each as VOLUME, NAMESPACE/APP or
                      NAMESPACE/APP/VOLUME.
                    items:
                      type: string
                    type: array
                  endpointWait:
                    description: >-
                      How long a surged pod is out of its Services before it is evicted. By default
                      2s, and at most 8s.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  finishWait:
                    description: How long any other pod that runs to completion gets to finish. By default none.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  force:
                    description: Also evict pods that no controller would replace.
                    type: boolean
                  gracePeriod:
                    description: How long each pod gets to stop. By default its own grace period.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  ignoreHolds:
                    description: >-
                      Also evict pods that ask autoscalers not to disrupt them, and pods whose Job
                      would fail of it.
                    type: boolean
                  noSurge:
                    description: Evict without starting a replacement first.
                    type: boolean
                  selector:
                    description: Move only the pods with these labels.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values, and the others take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 50
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  skipWaitForDeleteTimeout:
                    description: Stop waiting for pods this long past their deletion time.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  surgeTimeout:
                    description: How long a replacement may look for room. By default 30s.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                type: object
              reason:
                description: Why, for people to read. The node's conditions show it.
                maxLength: 500
                type: string
              state:
                description: The state that the node is to be in.
                enum:
                - Active
                - Cordoned
                - Drained
                - RebootIfRequired
                type: string
            required:
            - nodeName
            - state
            type: object
          status:
            properties:
              blockers:
                description: What the work waits for, or what stopped it.
                items:
                  description: A blocker, as the commands show it.
                  properties:
                    kind:
                      description: The kind of cause, as in the JSON output.
                      type: string
                    message:
                      description: The cause, for people to read.
                      type: string
                    node:
                      description: The node that waits, if it is not the whole roll.
                      type: string
                    remedy:
                      description: What you can do about it.
                      type: string
                    since:
                      description: When the wait began.
                      format: date-time
                      type: string
                  required:
                  - kind
                  - message
                  - remedy
                  - since
                  type: object
                type: array
              conditions:
                description: One condition, Ready, whose reason says how the work stands.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
              roll:
                description: For careen status, pause and abort.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolls.careen.dev
spec:
  group: careen.dev
  names:
    categories:
    - careen
    kind: Roll
    plural: rolls
    singular: roll
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.progress
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One roll. Deleting this aborts it.
        properties:
          spec:
            description: One roll. Deleting this aborts it.
            properties:
              anyDomain:
                description: Let nodes of different failure domains be out together.
                type: boolean
              attempt:
                description: Raise it to try the nodes again that are left over or have failed.
                maximum: 65535
                minimum: 0
                type: integer
              canary:
                description: Finish this many nodes before any other starts.
                maximum: 65535
                minimum: 0
                type: integer
              deleteLocalVolumes:
                description: Also replace nodes that have local PersistentVolumes, whose data is then lost.
                type: boolean
              expect:
                description: What the job does to the machine, and so what to wait for after it.
                enum:
                - Reboot
                - Replacement
                type: string
              gate:
                description: >-
                  The name of one of the operator's gate commands. It must succeed before and
                  after each node.
                type: string
              healthTimeout:
                description: For a node to be healthy after its action. By default 30m; 0 is no limit.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              ignoreForecast:
                description: Try a node even if its pods are not expected to find room.
                type: boolean
              inPlace:
                description: >-
                  Move no pods. They go down with their node, whatever their PodDisruptionBudgets
                  say.
                type: boolean
              includeControlPlane:
                description: Also roll control-plane nodes, first and one at a time.
                type: boolean
              job:
                description: A privileged Job on each drained node, with the node's files under /host.
                properties:
                  command:
                    description: By default the image's entrypoint.
                    items:
                      type: string
                    type: array
                  env:
                    additionalProperties:
                      type: string
                    description: CAREEN_NODE is set too.
                    type: object
                  image:
                    description: The Job's image.
                    minLength: 1
                    type: string
                  timeout:
                    description: For each node's Job. By default 1h.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                required:
                - image
                type: object
              last:
                description: >-
                  A node goes last if it or one of its pods matches one of these, as does one
                  with a database's primary.
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: In and NotIn take values, and the others take none
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 50
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                maxItems: 20
                type: array
              lbWait:
                description: Take a drained node out of external load balancers this long before its action.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              maxFailures:
                description: Halt once more nodes than this have failed.
                maximum: 65535
                minimum: 0
                type: integer
              maxSurge:
                description: "How many extra machines there may be: a number, or a percentage of the nodes. With 0 the old node goes first. By default 1, but 0 for Cluster API."
                maximum: 100
                minimum: 0
                pattern: ^([1-9]?[0-9]|100)%?$
                x-kubernetes-int-or-string: true
              maxUnavailable:
                description: "How many nodes may be out at once: a number, or a percentage of one failure domain. By default 1."
                minimum: 1
                pattern: ^([1-9][0-9]{0,3}|([1-9][0-9]?|100)%)$
                x-kubernetes-int-or-string: true
              minReady:
                description: How long a node must be Ready after its action.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              nodeNames:
                description: The nodes by name, in place of nodeSelector.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: a roll's nodes cannot change
                  rule: self == oldSelf
              nodeSelector:
                description: "{} is every node but the control plane's."
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn take values, and the others take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 50
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-validations:
                - message: a roll's nodes cannot change
                  rule: self == oldSelf
              nodeTimeout:
                description: For a node to drain. By default 30m; 0 is no limit.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              olderThan:
                description: Replace the nodes that are older than this.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              outdated:
                description: Replace the nodes that differ from what their group would start now.
                type: boolean
              pauseBetween:
                description: Start no node for this long after one has finished.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              paused:
                description: Start no more nodes.
                type: boolean
              pods:
                description: How pods leave a node.
                properties:
                  allowDowntime:
                    description: Evict even where that takes an app down.
                    type: boolean
                  deleteEmptydirData:
                    description: Also evict pods that would lose an emptyDir's data.
                    type: boolean
                  disableEviction:
                    description: >-
                      Delete pods instead of evicting them, whatever their budgets say. The operator
                      needs a further right for that.
                    type: boolean
                  emptydirOk:
                    description: >-
                      The emptyDir volumes whose data may go, each as VOLUME, NAMESPACE/APP or
                      NAMESPACE/APP/VOLUME.
                    items:
                      type: string
                    type: array
                  endpointWait:
                    description: >-
                      How long a surged pod is out of its Services before it is evicted. By default
                      2s, and at most 8s.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  finishWait:
                    description: How long any other pod that runs to completion gets to finish. By default none.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  force:
                    description: Also evict pods that no controller would replace.
                    type: boolean
                  gracePeriod:
                    description: How long each pod gets to stop. By default its own grace period.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  ignoreHolds:
                    description: >-
                      Also evict pods that ask autoscalers not to disrupt them, and pods whose Job
                      would fail of it.
                    type: boolean
                  noSurge:
                    description: Evict without starting a replacement first.
                    type: boolean
                  selector:
                    description: Move only the pods with these labels.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values, and the others take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 50
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  skipWaitForDeleteTimeout:
                    description: Stop waiting for pods this long past their deletion time.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  surgeTimeout:
                    description: How long a replacement may look for room. By default 30s.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                type: object
              reboot:
                description: Reboots each drained node, after the job if there is one.
                properties:
                  command:
                    description: In place of the operator's own. This is allowed only where Jobs are.
                    type: string
                  ifRequired:
                    description: Only the nodes that report that they need it.
                    type: boolean
                  image:
                    description: In place of the operator's own. This is allowed only where Jobs are.
                    type: string
                type: object
              replace:
                description: Replace each node through its Auto Scaling group or its Cluster API Machine.
                type: boolean
              steer:
                description: Taint pending nodes PreferNoSchedule, so that fewer pods move twice.
                type: boolean
              successors:
                description: A new node counts as a successor only if it has these labels.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn take values, and the others take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 50
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              timeout:
                description: For each attempt as a whole.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              topologyKey:
                description: The label whose values are the failure domains. By default the zone.
                type: string
            type: object
            x-kubernetes-validations:
            - message: give either nodeNames or nodeSelector
              rule: has(self.nodeNames) != has(self.nodeSelector)
            - message: "give an action: job or reboot, or replace"
              rule: >-
                has(self.job) || has(self.reboot) || has(self.expect) || (has(self.replace) &&
                self.replace)
            - message: replace is an action of its own
              rule: "!has(self.replace) || !self.replace || !(has(self.job) || has(self.reboot) || has(self.expect))"
            - message: maxSurge, outdated and olderThan need replace
              rule: >-
                (has(self.replace) && self.replace) || !(has(self.maxSurge) ||
                has(self.olderThan) || (has(self.outdated) && self.outdated))
            - message: reboot says already what to expect
              rule: "!has(self.reboot) || !has(self.expect)"
            - message: a roll's nodes cannot change
              rule: >-
                has(self.nodeNames) == has(oldSelf.nodeNames) && (has(self.includeControlPlane)
                && self.includeControlPlane) == (has(oldSelf.includeControlPlane) &&
                oldSelf.includeControlPlane)
          status:
            properties:
              attempt:
                description: The last attempt that has begun.
                maximum: 65535
                minimum: 0
                type: integer
              blockers:
                description: What the work waits for, or what stopped it.
                items:
                  description: A blocker, as the commands show it.
                  properties:
                    kind:
                      description: The kind of cause, as in the JSON output.
                      type: string
                    message:
                      description: The cause, for people to read.
                      type: string
                    node:
                      description: The node that waits, if it is not the whole roll.
                      type: string
                    remedy:
                      description: What you can do about it.
                      type: string
                    since:
                      description: When the wait began.
                      format: date-time
                      type: string
                  required:
                  - kind
                  - message
                  - remedy
                  - since
                  type: object
                type: array
              conditions:
                description: One condition, Ready, whose reason says how the work stands.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endedAttempt:
                description: The last attempt that has ended.
                maximum: 65535
                minimum: 0
                type: integer
              nodes:
                description: >-
                  The result of each node that has one, for up to 500 nodes. Those that are not
                  done come first.
                items:
                  properties:
                    message:
                      description: What stopped it.
                      type: string
                    name:
                      description: The node's name.
                      type: string
                    result:
                      description: done, failed, leftOver, skipped, gone or notNeeded.
                      type: string
                  required:
                  - name
                  - result
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
              paused:
                description: What spec.paused was when the roll last heard of it.
                type: boolean
              progress:
                description: How many nodes it is through with, and how many it has.
                type: string
              roll:
                description: For careen status, pause and abort.
                type: string
              startTime:
                description: When the first node was admitted.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenancepolicies.careen.dev
spec:
  group: careen.dev
  names:
    categories:
    - careen
    kind: MaintenancePolicy
    plural: maintenancepolicies
    singular: maintenancepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.nextWindow
      name: Next window
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Reboots nodes whenever they report that they need it, or replaces them once
          they are outdated.
        properties:
          spec:
            description: >-
              Reboots nodes whenever they report that they need it, or replaces them once
              they are outdated.
            properties:
              anyDomain:
                description: Let nodes of different failure domains be out together.
                type: boolean
              blackouts:
                description: Days on which no window is open.
                items:
                  properties:
                    from:
                      description: The first day, such as 2027-12-24.
                      format: date
                      maxLength: 10
                      type: string
                    to:
                      description: The last day. By default the first.
                      format: date
                      maxLength: 10
                      type: string
                  required:
                  - from
                  type: object
                  x-kubernetes-validations:
                  - message: it ends before it begins
                    rule: "!has(self.to) || self.from <= self.to"
                maxItems: 200
                type: array
              canary:
                description: Finish this many nodes before any other starts.
                maximum: 65535
                minimum: 0
                type: integer
              cooldown:
                description: A node is not rebooted again within this, whatever it reports. By default 1h.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              gate:
                description: >-
                  The name of one of the operator's gate commands. It must succeed before and
                  after each node.
                type: string
              healthTimeout:
                description: For a node to be healthy after its action. By default 30m; 0 is no limit.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              ignoreForecast:
                description: Try a node even if its pods are not expected to find room.
                type: boolean
              inPlace:
                description: >-
                  Move no pods. They go down with their node, whatever their PodDisruptionBudgets
                  say.
                type: boolean
              includeControlPlane:
                description: Also roll control-plane nodes, first and one at a time.
                type: boolean
              last:
                description: >-
                  A node goes last if it or one of its pods matches one of these, as does one
                  with a database's primary.
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: In and NotIn take values, and the others take none
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 50
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                maxItems: 20
                type: array
              lbWait:
                description: Take a drained node out of external load balancers this long before its action.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              maxFailures:
                description: Halt once more nodes than this have failed.
                maximum: 65535
                minimum: 0
                type: integer
              maxUnavailable:
                description: "How many nodes may be out at once: a number, or a percentage of one failure domain. By default 1."
                minimum: 1
                pattern: ^([1-9][0-9]{0,3}|([1-9][0-9]?|100)%)$
                x-kubernetes-int-or-string: true
              minReady:
                description: How long a node must be Ready after its action.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              nodeSelector:
                description: "{} is every node but the control plane's."
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn take values, and the others take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 50
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
              nodeTimeout:
                description: For a node to drain. By default 30m; 0 is no limit.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              pauseBetween:
                description: Start no node for this long after one has finished.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              pods:
                description: How pods leave a node.
                properties:
                  allowDowntime:
                    description: Evict even where that takes an app down.
                    type: boolean
                  deleteEmptydirData:
                    description: Also evict pods that would lose an emptyDir's data.
                    type: boolean
                  disableEviction:
                    description: >-
                      Delete pods instead of evicting them, whatever their budgets say. The operator
                      needs a further right for that.
                    type: boolean
                  emptydirOk:
                    description: >-
                      The emptyDir volumes whose data may go, each as VOLUME, NAMESPACE/APP or
                      NAMESPACE/APP/VOLUME.
                    items:
                      type: string
                    type: array
                  endpointWait:
                    description: >-
                      How long a surged pod is out of its Services before it is evicted. By default
                      2s, and at most 8s.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  finishWait:
                    description: How long any other pod that runs to completion gets to finish. By default none.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  force:
                    description: Also evict pods that no controller would replace.
                    type: boolean
                  gracePeriod:
                    description: How long each pod gets to stop. By default its own grace period.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  ignoreHolds:
                    description: >-
                      Also evict pods that ask autoscalers not to disrupt them, and pods whose Job
                      would fail of it.
                    type: boolean
                  noSurge:
                    description: Evict without starting a replacement first.
                    type: boolean
                  selector:
                    description: Move only the pods with these labels.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values, and the others take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 50
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  skipWaitForDeleteTimeout:
                    description: Stop waiting for pods this long past their deletion time.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  surgeTimeout:
                    description: How long a replacement may look for room. By default 30s.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                type: object
              rebootTime:
                description: >-
                  How long a reboot takes until the node is healthy, for telling whether it fits
                  the window. By default 5m.
                maxLength: 20
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              replace:
                description: Replace nodes through their groups, and reboot none.
                properties:
                  maxSurge:
                    description: "How many extra machines there may be: a number, or a percentage of the nodes. With 0 the old node goes first. By default 1, but 0 for Cluster API."
                    maximum: 100
                    minimum: 0
                    pattern: ^([1-9]?[0-9]|100)%?$
                    x-kubernetes-int-or-string: true
                  olderThan:
                    description: Replace the nodes that are older than this.
                    maxLength: 20
                    pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                    type: string
                  outdated:
                    description: Replace the nodes that differ from what their group would start now.
                    type: boolean
                  successors:
                    description: A new node counts as a successor only if it has these labels.
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn take values, and the others take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 50
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              steer:
                description: Taint pending nodes PreferNoSchedule, so that fewer pods move twice.
                type: boolean
              suspend:
                description: Start no node, whatever the window.
                type: boolean
              timeZone:
                description: An IANA zone, for the windows and blackouts. By default UTC.
                type: string
              topologyKey:
                description: The label whose values are the failure domains. By default the zone.
                type: string
              windows:
                description: With none, any time will do.
                items:
                  properties:
                    days:
                      description: The days on which it opens. By default all.
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      type: array
                    end:
                      description: If it is not after the start, it is on the next day.
                      pattern: ^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      type: string
                    start:
                      description: The time at which it opens, such as 22:00.
                      pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                  required:
                  - start
                  - end
                  type: object
                maxItems: 50
                type: array
            required:
            - nodeSelector
            type: object
            x-kubernetes-validations:
            - message: replace needs outdated or olderThan
              rule: "!has(self.replace) || has(self.replace.olderThan) || (has(self.replace.outdated) && self.replace.outdated)"
          status:
            properties:
              blockers:
                description: What the work waits for, or what stopped it.
                items:
                  description: A blocker, as the commands show it.
                  properties:
                    kind:
                      description: The kind of cause, as in the JSON output.
                      type: string
                    message:
                      description: The cause, for people to read.
                      type: string
                    node:
                      description: The node that waits, if it is not the whole roll.
                      type: string
                    remedy:
                      description: What you can do about it.
                      type: string
                    since:
                      description: When the wait began.
                      format: date-time
                      type: string
                  required:
                  - kind
                  - message
                  - remedy
                  - since
                  type: object
                type: array
              conditions:
                description: One condition, Ready, whose reason says how the work stands.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nextWindow:
                description: When the next window opens, after any that is open now.
                format: date-time
                type: string
              notBefore:
                description: "After a roll that did not finish: when the next may begin. A change of the spec clears it."
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
              pending:
                description: How many nodes report that they need a reboot.
                minimum: 0
                type: integer
              rebooted:
                description: The nodes that are in their cooldown.
                items:
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    time:
                      description: When its cooldown began.
                      format: date-time
                      type: string
                  required:
                  - node
                  - time
                  type: object
                type: array
              roll:
                description: For careen status, pause and abort.
                type: string
              windowCloses:
                description: When the window closes that is open now.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.careen.dev
spec:
  group: careen.dev
  names:
    categories:
    - careen
    kind: Cluster
    plural: clusters
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Kubernetes cluster. Deleting this deletes it, with all its data.
        properties:
          spec:
            description: A Kubernetes cluster. Deleting this deletes it, with all its data.
            properties:
              capiConfig:
                description: Cluster API providers for the cluster to come with.
                properties:
                  bootstrapProviderVersion:
                    description: By default kubeadm, in the core's version. A hyphen is none.
                    type: string
                  configurationEndpoint:
                    description: The URL or the folder of a provider repository, in clusterctl's layout.
                    type: string
                  controlPlaneProviderVersion:
                    description: By default kubeadm, in the core's version. A hyphen is none.
                    type: string
                  coreProviderVersion:
                    description: Cluster API's own version, such as v1.9.3.
                    type: string
                  infrastructureProviderVersion:
                    description: The provider's name and version, such as aws:v2.7.1.
                    type: string
                  variables:
                    additionalProperties:
                      properties:
                        secretKeyRef:
                          properties:
                            key:
                              minLength: 1
                              type: string
                            name:
                              minLength: 1
                              type: string
                          required:
                          - name
                          - key
                          type: object
                      required:
                      - secretKeyRef
                      type: object
                    description: >-
                      For the providers' components. `careen cluster apply` takes others from its
                      environment.
                    type: object
                type: object
              containerRegistry:
                description: A private registry that the nodes pull from.
                properties:
                  name:
                    description: Its host, with http:// before it if it has no TLS.
                    type: string
                  password:
                    description: That user's password.
                    properties:
                      secretKeyRef:
                        properties:
                          key:
                            minLength: 1
                            type: string
                          name:
                            minLength: 1
                            type: string
                        required:
                        - name
                        - key
                        type: object
                    required:
                    - secretKeyRef
                    type: object
                  username:
                    description: The user to log in as.
                    properties:
                      secretKeyRef:
                        properties:
                          key:
                            minLength: 1
                            type: string
                          name:
                            minLength: 1
                            type: string
                        required:
                        - name
                        - key
                        type: object
                    required:
                    - secretKeyRef
                    type: object
                required:
                - name
                - username
                - password
                type: object
              cri:
                description: The container runtime.
                type: string
              csi:
                description: "The storage driver: none, local-path, or the path of a manifest."
                type: string
              csiManifest:
                description: >-
                  The manifest itself, for a spec that cannot name a file. `csi` is then only a
                  name for it.
                properties:
                  secretKeyRef:
                    properties:
                      key:
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                    required:
                    - name
                    - key
                    type: object
                required:
                - secretKeyRef
                type: object
              deploymentManifest:
                description: >-
                  Kubernetes objects for the cluster to come with. Leaving it out keeps the
                  stored one.
                properties:
                  secretKeyRef:
                    properties:
                      key:
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                    required:
                    - name
                    - key
                    type: object
                required:
                - secretKeyRef
                type: object
              install:
                description: How the manifest and the Cluster API providers are installed.
                properties:
                  prune:
                    description: >-
                      Kinds that hold data, and may be removed all the same once the manifest no
                      longer lists them.
                    items:
                      enum:
                      - Namespace
                      - CustomResourceDefinition
                      - PersistentVolumeClaim
                      - PersistentVolume
                      type: string
                    type: array
                  timeout:
                    description: >-
                      How long the manifest, or one provider, may take to become available. 0 is no
                      limit.
                    x-kubernetes-int-or-string: true
                type: object
              location:
                description: Where the cluster is, for people and programs to read.
                type: string
              managementStrategy:
                description: >-
                  Whether the cluster's record lives in the cluster itself (Pivoted) or with its
                  manager (Distinct).
                enum:
                - Distinct
                - Pivoted
                type: string
              network:
                description: The three ranges are IPv4, and must not overlap.
                properties:
                  clusterCidr:
                    description: The Services' addresses.
                    format: cidr
                    type: string
                  cni:
                    description: "The pod network's plugin: bridge, none, flannel, calico, or the path of a manifest."
                    type: string
                  cniManifest:
                    description: >-
                      The manifest itself, for a spec that cannot name a file. `cni` is then only a
                      name for it.
                    properties:
                      secretKeyRef:
                        properties:
                          key:
                            minLength: 1
                            type: string
                          name:
                            minLength: 1
                            type: string
                        required:
                        - name
                        - key
                        type: object
                    required:
                    - secretKeyRef
                    type: object
                  controlPlaneCidr:
                    description: The nodes' addresses.
                    format: cidr
                    type: string
                  loadBalancerMac:
                    description: The load balancer's hardware address.
                    format: mac
                    type: string
                  loadBalancerVip:
                    description: The address of the load balancer in front of the API servers.
                    format: ipv4
                    type: string
                  podCidr:
                    description: The pods' addresses. Each node gets a /24 of it.
                    format: cidr
                    type: string
                  virtualNetwork:
                    description: The network that the nodes join.
                    type: string
                type: object
              nodePools:
                description: One of them is the control plane.
                items:
                  properties:
                    hosts:
                      description: "For the provider ssh: each as `ssh` takes it. Without `replicas`, all are used."
                      items:
                        type: string
                      type: array
                    image:
                      description: The machines' operating system image.
                      type: string
                    name:
                      description: >-
                        Its nodes' names begin with it. By default control-plane, linux, windows or
                        load-balancer, after its type.
                      type: string
                    replicas:
                      description: For the control plane 1, 3 or 5.
                      maximum: 5000
                      minimum: 0
                      type: integer
                    size:
                      description: A name, or CPUs and GiB of memory as in 4x16.
                      type: string
                    type:
                      description: What the pool's machines are for.
                      enum:
                      - ControlPlane
                      - LinuxWorker
                      - WindowsWorker
                      - LoadBalancer
                      type: string
                  type: object
                type: array
              provider:
                description: Where the machines come from.
                enum:
                - sim
                - local
                - ssh
                - imported
                type: string
              rollout:
                description: >-
                  How nodes are drained before they go. The fields mean what the flags of `careen
                  roll` do.
                properties:
                  allowDowntime:
                    description: Evict even where that takes an app down.
                    type: boolean
                  deleteEmptydirData:
                    description: Also evict pods that would lose an emptyDir's data.
                    type: boolean
                  deleteLocalVolumes:
                    description: Also remove machines that have local PersistentVolumes, whose data is then lost.
                    type: boolean
                  finishWait:
                    description: How long pods that run to completion get to finish, such as 10m.
                    x-kubernetes-int-or-string: true
                  force:
                    description: Also evict pods that no controller would replace.
                    type: boolean
                  ignoreHolds:
                    description: >-
                      Also evict pods that ask autoscalers not to disrupt them, and pods whose Job
                      would fail of it.
                    type: boolean
                  maxUnavailable:
                    description: "How many workers of a pool may be on their way out at once: a number, or a percentage."
                    x-kubernetes-int-or-string: true
                  nodeTimeout:
                    description: How long a node may take to empty, such as 30m. 0 is no limit.
                    x-kubernetes-int-or-string: true
                  skipChecks:
                    description: Checks that are not to stop a change.
                    items:
                      enum:
                      - plan
                      - removedApis
                      - podSecurityPolicies
                      - network
                      type: string
                    type: array
                type: object
              sshPublicKey:
                description: Lets its owner in on every node.
                properties:
                  secretKeyRef:
                    properties:
                      key:
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                    required:
                    - name
                    - key
                    type: object
                required:
                - secretKeyRef
                type: object
              tags:
                additionalProperties:
                  type: string
                description: For people and programs to read.
                type: object
              version:
                description: >-
                  Of Kubernetes, such as 1.34 or v1.34.3. Without a patch number, any patch will
                  do.
                type: string
            required:
            - version
            type: object
          status:
            properties:
              blockers:
                description: What the work waits for, or what stopped it.
                items:
                  description: A blocker, as the commands show it.
                  properties:
                    kind:
                      description: The kind of cause, as in the JSON output.
                      type: string
                    message:
                      description: The cause, for people to read.
                      type: string
                    node:
                      description: The node that waits, if it is not the whole roll.
                      type: string
                    remedy:
                      description: What you can do about it.
                      type: string
                    since:
                      description: When the wait began.
                      format: date-time
                      type: string
                  required:
                  - kind
                  - message
                  - remedy
                  - since
                  type: object
                type: array
              conditions:
                description: One condition, Ready, whose reason says how the work stands.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubeconfigSecret:
                description: The Secret that has an administrator's kubeconfig, under the key value.
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
