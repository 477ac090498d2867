image:
  # No image is published. Push a release's image archive to a registry of yours, or load it on the nodes.
  repository: careen
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Keeps apps up whoever drains their node. To install nothing else, also set operator.enabled to false.
guard:
  enabled: false
  maxHold: 5m
  # Hold nothing, and report what would have been held.
  observe: false
  # How long a surged pod is out of its Services before it is evicted.
  endpointWait: 2s
  # The API server must reach the guard's pods on this port.
  port: 8443
  # For a cluster whose pods have only IPv6 addresses.
  ipv6: false
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 64Mi}

# Without it there are no CRDs and no agent either. Of the values below, the guard then uses only
# nodeSelector, tolerations and priorityClassName.
operator:
  enabled: true

replicas: 2
resources:
  requests: {cpu: 20m, memory: 64Mi}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
priorityClassName: ""
# For example eks.amazonaws.com/role-arn, for the rights to replace the nodes of Auto Scaling groups.
serviceAccountAnnotations: {}

# Where the rolls' Leases and the pods that reboot nodes are. Commands share the operator's limit only if they use the same.
stateNamespace: kube-system

# Keeps the operator's rolls for `careen history`. This lets it change every ConfigMap in the state namespace, which must then not be kube-system.
history:
  enabled: false

# Unless jobs.enabled is set, an admission policy lets the operator run nothing but these.
reboot:
  # It needs sh and nsenter. By default busybox.
  image: ""
  command: systemctl reboot

# Tells the operator which nodes need a reboot.
agent:
  enabled: true
  sentinel: /var/run/reboot-required
  # In place of the file: a reboot is needed while this succeeds. It runs in the agent's container, as nobody,
  # with the sentinel's folder and hostPaths read-only under /host. It can connect to no Unix socket.
  command: ""
  hostPaths: []
  period: 1m
  resources:
    requests: {cpu: 1m, memory: 16Mi}

# With this, whoever may create a Roll is root on every node.
jobs:
  enabled: false

# With this, whoever may create a Cluster in the release's namespace can use the SSH key below, and the Secrets there.
clusters:
  enabled: false
  # For the clusters' records and keys. There is then only one replica, so it must be a disk that can move to another
  # node: with a node's own, nobody would go on after that node's drain. A network file system lacks the locks.
  claim: ""
  # A Secret with the key `config` and the files that this names, which are mounted at /etc/careen-ssh.
  sshSecret: ""

# Shell commands that a spec may name as its gate, such as {ceph: /plugins/ceph-is-healthy}.
gates: {}

# careen's config file: the drain plugins and built-in gates that every drain and roll asks.
config: {}
# Each copies its plugin into /plugins, where the volume `plugins` is mounted for it. Name it in config.sources.
pluginInitContainers: []

notifications:
  # A Secret whose key `url` is a Slack-compatible webhook.
  secret: ""
  clusterName: ""
  # How long a blocker lasts before it is worth a message.
  after: 5m

# More rights for the operator: those that plugins need, or `delete` on pods for disableEviction.
extraRules: []

# Leaves out the admission policies that limit the operator's rights to pods and Jobs, which makes it as good as
# cluster-admin. It is for a plugin that creates or changes pods, or a webhook that adds to the reboot pod.
disableOperatorPolicies: false
