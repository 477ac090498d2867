---
# Source: careen/templates/operator.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: careen
  namespace: careen
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: careen
      app.kubernetes.io/instance: "careen"
      app.kubernetes.io/component: operator

---
# Source: careen/templates/agent.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: careen-agent
  namespace: careen
---
# Source: careen/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: careen
  namespace: careen
---
# Source: careen/templates/operator.yaml
# A Secret, because a plugin's config may hold one.
apiVersion: v1
kind: Secret
metadata:
  name: careen-config
  namespace: careen
stringData:
  config.yaml: "{}"
---
# Source: careen/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: careen-agent
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: careen
rules:
  - {apiGroups: [careen.dev], resources: [nodemaintenances, rolls, maintenancepolicies], verbs: [list, watch]}
  - {apiGroups: [careen.dev], resources: [nodemaintenances/status, rolls/status, maintenancepolicies/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [services, persistentvolumeclaims, persistentvolumes, resourcequotas], verbs: [list, watch]}
  # To see whether a pod whose replacement never becomes ready is its app's leader.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
---
# Source: careen/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: careen-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen-agent}
subjects:
  - {kind: ServiceAccount, name: careen-agent, namespace: careen}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: careen
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: careen}
subjects:
  - {kind: ServiceAccount, name: careen, namespace: careen}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: careen-state
  namespace: kube-system
rules:
  - {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: careen-heartbeats
  namespace: kube-node-lease
rules:
  - {apiGroups: ["coordination.k8s.io"], resources: [leases], verbs: [get]}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: careen-events
  namespace: default
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: careen-state
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-state}
subjects:
  - {kind: ServiceAccount, name: careen, namespace: careen}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: careen-heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-heartbeats}
subjects:
  - {kind: ServiceAccount, name: careen, namespace: careen}
---
# Source: careen/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: careen-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: careen-events}
subjects:
  - {kind: ServiceAccount, name: careen, namespace: careen}

---
# Source: careen/templates/operator.yaml
apiVersion: v1
kind: Service
metadata:
  name: careen
  namespace: careen
  labels:
    app.kubernetes.io/name: careen
    app.kubernetes.io/instance: "careen"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: careen
    app.kubernetes.io/instance: "careen"
    app.kubernetes.io/component: operator
  ports:
    - {name: metrics, port: 8080}
---
# Source: careen/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: careen-agent
  namespace: careen
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: careen
      app.kubernetes.io/instance: "careen"
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: careen-agent
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: []
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "careen:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [careen, operator, agent]
          args:
            - --period=1m
            - "--sentinel=/host/var/run/reboot-required"
          env:
            - name: CAREEN_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {"requests":{"cpu":"1m","memory":"16Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Read-only does not stop connect() on a socket in these. The agent's own seccomp filter does.
          volumeMounts:
            - {name: host-0, mountPath: "/host/var/run", readOnly: true}
      volumes:
        - {name: host-0, hostPath: {path: "/var/run", type: Directory}}

---
# Source: careen/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: careen
  namespace: careen
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: careen
      app.kubernetes.io/instance: "careen"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels: *labels
      annotations:
        careen.dev/config: 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
    spec:
      serviceAccountName: careen
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: []
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      priorityClassName: ""
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: *labels}
      containers:
        - name: operator
          image: "careen:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [careen, operator]
          args:
            - --listen=0.0.0.0:8080
            - --config=/etc/careen/config.yaml
            - --own-namespace=careen
            - --state-namespace=kube-system
            - --notify-after=5m
            - "--reboot-command=systemctl reboot"
          env:
            - name: CAREEN_OWN_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {"requests":{"cpu":"20m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/careen, readOnly: true}
            - {name: plugins, mountPath: /plugins, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, secret: {secretName: careen-config}}
        # In memory, because an emptyDir on disk would block the drain of the operator's own node.
        - {name: plugins, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {medium: Memory}}
---
# Source: careen/templates/agent.yaml
# RBAC cannot say "only its own node, and only its report". This can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: careen-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:careen:careen-agent'
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: an agent may report only on the node that it runs on
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key == 'careen.dev/reboot-required' || key in variables.after) &&
        variables.after.all(key, key == 'careen.dev/reboot-required' || variables.before[?key] == variables.after[?key])
      message: an agent may change only its report
---
# Source: careen/templates/operator-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: careen-reboot-pods
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:careen:careen'
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - {name: pod, expression: object.spec}
    - {name: container, expression: "object.spec.containers[0]"}
    - name: script
      expression: |-
        "nsenter -t 1 -m -u -i -- sh -c 'read -r id </proc/sys/kernel/random/boot_id && { [ \"$$id\" != \"$$0\" ] || exec sh -c \"$$1\"; }' \"$$0\" \"$$1\" || { sleep 10; exit 99; }"
  validations:
    - expression: >-
        request.namespace == 'kube-system' && object.metadata.name.startsWith('careen-reboot') &&
        has(object.spec.nodeName) && object.spec.restartPolicy == 'Never'
      message: the operator may create only reboot pods, in its state namespace
    - expression: size(variables.pod.containers) == 1 && !has(variables.pod.initContainers)
      message: the operator's pods have one container
    - expression: >-
        variables.pod.?serviceAccountName.orValue('default') == 'default' &&
        !variables.pod.?automountServiceAccountToken.orValue(true)
      message: the operator's pods have the default service account, and no token
    - expression: "!has(variables.container.envFrom) && variables.container.?env.orValue([]).all(it, !has(it.valueFrom))"
      message: the operator's pods take no variable from another object
    - expression: >-
        !has(variables.container.args) && !has(variables.container.workingDir) && !has(variables.container.lifecycle) &&
        !has(variables.container.startupProbe) && !has(variables.container.livenessProbe) &&
        !has(variables.container.readinessProbe) && !has(variables.pod.resourceClaims) &&
        variables.container.terminationMessagePath == '/dev/termination-log'
      message: the operator's pods run their command and nothing else
    - expression: "!has(object.spec.volumes)"
      message: a reboot pod has no volume
    # PATH or LD_PRELOAD would change what runs. Some platforms add the API server's address to every pod.
    - expression: variables.container.?env.orValue([]).all(it, it.name.matches('^KUBERNETES_[A-Z0-9_]+$'))
      message: a reboot pod sets no variable
    # The fourth word is the boot ID, which the script only compares.
    - expression: >-
        size(variables.container.?command.orValue([])) == 5 && variables.container.command[0] == 'sh' &&
        variables.container.command[1] == '-c' && variables.container.command[2] == variables.script
      message: a reboot pod runs careen's script
    - expression: |-
        variables.container.image in ["docker.io/library/busybox:1.37","localhost/careen/busybox:latest"]
      message: a reboot pod has the image of the chart's reboot.image
    - expression: |-
        variables.container.?command[?4].orValue('') == "systemctl reboot"
      message: a reboot pod has the command of the chart's reboot.command
---
# Source: careen/templates/operator-policy.yaml
# A new image in a running pod would run with that pod's rights, and a new label or address would redirect a Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: careen-pod-updates
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:careen:careen'
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status, pods/ephemeralcontainers, pods/resize]
  variables:
    - {name: ownLabels, expression: "['careen.dev/detached', 'pod-template-hash']"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: object.spec == oldObject.spec
      message: the operator may not change a pod's spec
    - expression: >-
        variables.oldLabels.all(key, key in variables.ownLabels || key in variables.labels) &&
        variables.labels.all(key, key in variables.ownLabels || variables.oldLabels[?key] == variables.labels[?key]) &&
        variables.oldAnnotations.all(key, key == 'careen.dev/detached' || key in variables.annotations) &&
        variables.annotations.all(key,
        key == 'careen.dev/detached' || variables.oldAnnotations[?key] == variables.annotations[?key]) &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the operator may change only the metadata that detaches a pod
    - expression: object.?status.?podIP == oldObject.?status.?podIP && object.?status.?podIPs == oldObject.?status.?podIPs
      message: the operator may not change a pod's address
---
# Source: careen/templates/agent.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: careen-agent
spec:
  policyName: careen-agent
  validationActions: [Deny]
---
# Source: careen/templates/operator-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: careen-reboot-pods
spec:
  policyName: careen-reboot-pods
  validationActions: [Deny]
---
# Source: careen/templates/operator-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: careen-pod-updates
spec:
  policyName: careen-pod-updates
  validationActions: [Deny]
