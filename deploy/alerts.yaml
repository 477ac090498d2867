# Example rules for Prometheus. With the Prometheus Operator, this is a PrometheusRule's spec.
groups:
  - name: careen
    rules:
      - alert: CareenNodeBlocked
        expr: max by (node, kind) (careen_blocker_age_seconds{node!="", kind!="window"}) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has been blocked for 15 minutes ({{ $labels.kind }}); see `careen status`"
      - alert: CareenNodeFailed
        expr: sum(careen_nodes{phase=~"failed|abandoned"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node has failed in a roll, and stays closed until `careen uncordon`
      - alert: CareenDetachedPodExpired
        expr: sum(careen_detached_pods{expired="true"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod cannot be reattached to its ReplicaSet, and would serve old code after a deploy; see `careen status`
      - alert: CareenHasNoLeader
        expr: absent(careen_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of the operator leads
