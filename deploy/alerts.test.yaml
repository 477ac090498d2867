# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'careen_blocker_age_seconds{node="n1", kind="budget"}', values: 0+60x30}
      - {series: 'careen_blocker_age_seconds{node="n2", kind="window"}', values: 0+60x30}
      - {series: 'careen_detached_pods{expired="true"}', values: 1 1 0 1+0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: CareenNodeBlocked, exp_alerts: []}
      - eval_time: 20m
        alertname: CareenNodeBlocked
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, kind: budget}
            exp_annotations:
              summary: Node n1 has been blocked for 15 minutes (budget); see `careen status`
      - {eval_time: 6m, alertname: CareenDetachedPodExpired, exp_alerts: []}
      - eval_time: 9m
        alertname: CareenDetachedPodExpired
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A pod cannot be reattached to its ReplicaSet, and would serve old code after a deploy; see `careen status`
