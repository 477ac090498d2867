apiVersion: v2
name: careen
description: Drains, reboots and rolls Kubernetes nodes with the apps up
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from 1.30, and the agent's needs the node's name in its token.
kubeVersion: ">=1.30.0-0"
dependencies:
  - {name: crds, version: 0.1.0, condition: operator.enabled}
