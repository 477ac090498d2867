PRAGMA user_version = 1;
CREATE TABLE clusters (
    cluster_group TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, health TEXT, previous_health TEXT,
    PRIMARY KEY (cluster_group, name)
) STRICT;
INSERT INTO clusters VALUES ('g', 'dev', '{
  "id": "0c7d0b1e-5a0e-4a43-9d5b-3f1f0a6f2c11", "revision": 1767225600000000000,
  "state": "updateFailed", "previousState": "updating", "lastError": "e", "kubeconfig": "k", "snapshot": "/s.db",
  "cluster": {"apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "dev"}, "spec": {
    "version": "v1.34", "provider": "sim", "group": "g", "location": "l", "tags": {"a": "b"},
    "network": {"cni": "calico", "podCidr": "10.244.0.0/16", "clusterCidr": "10.96.0.0/16",
      "controlPlaneCidr": "10.0.0.0/24", "virtualNetwork": "v", "loadBalancerVip": "10.0.0.9",
      "loadBalancerMac": "02:00:00:00:00:01"},
    "csi": "none", "cri": "containerd", "sshPublicKey": "ssh-ed25519 AAAA",
    "nodePools": [{"name": "control-plane", "type": "ControlPlane", "replicas": 1, "image": "i", "size": "Default"},
      {"name": "windows", "type": "WindowsWorker", "replicas": 1, "image": "i", "size": "4x16"}],
    "containerRegistry": {"name": "r", "username": "u", "password": "p"}, "deploymentManifest": "m",
    "capiConfig": {"configurationEndpoint": "e", "coreProviderVersion": "1", "bootstrapProviderVersion": "2",
      "controlPlaneProviderVersion": "3", "infrastructureProviderVersion": "4"},
    "managementStrategy": "Pivoted",
    "rollout": {"maxUnavailable": "25%", "nodeTimeout": "1h", "allowDowntime": true, "deleteEmptydirData": true,
      "force": true, "ignoreHolds": true, "skipChecks": ["plan", "removedApis", "podSecurityPolicies"]}}},
  "machines": [
    {"name": "control-plane-b", "pool": "control-plane", "role": "ControlPlane", "version": "v1.34.3", "image": "i",
      "size": "Default", "phase": "running", "api": "https://127.0.0.1:20000"},
    {"name": "windows-c", "pool": "windows", "role": "WindowsWorker", "version": "v1.33.4", "image": "i",
      "size": "Standard_NC4_A2", "phase": "removing"},
    {"name": "windows-d", "pool": "windows", "role": "WindowsWorker", "version": "v1.34.3", "image": "i",
      "size": "4x16", "phase": "creating", "replaces": "windows-c",
      "inheritance": {"labels": {"a": "b"}, "annotations": {"c": "d"}, "cordoned": true,
        "taints": [{"key": "k", "value": "v", "effect": "NoSchedule"}]}}]
}', 'ok', NULL);
