# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a scheduler that loses most races is named once, however many members count it
    interval: 1m
    input_series:
      - {series: 'omega_store_commits_total{instance="a", scheduler="batch"}', values: 0+60x30}
      - {series: 'omega_store_conflicts_total{instance="a", scheduler="batch", rule="capacity"}', values: 0+40x30}
      - {series: 'omega_store_conflicts_total{instance="b", scheduler="batch", rule="capacity"}', values: 0+40x30}
      - {series: 'omega_store_commits_total{instance="a", scheduler="spot"}', values: 0+60x30}
      - {series: 'omega_store_conflicts_total{instance="a", scheduler="spot", rule="capacity"}', values: 0+40x30}
      - {series: 'omega_store_conflicts_total{instance="a", scheduler="spot", rule="port"}', values: 0+40x30}
    alert_rule_test:
      - eval_time: 30m
        alertname: OmegaSchedulerLosesMostRaces
        exp_alerts:
          - exp_labels: {severity: warning, scheduler: spot}
            exp_annotations:
              summary: "spot is refused more often than it commits. See `omega txn stats`."
  - name: an idle scheduler is not stuck
    interval: 1m
    input_series:
      - {series: 'omega_client_round_start_time_seconds{instance="a", part="batch"}', values: 0x10}
      - {series: 'omega_client_round_start_time_seconds{instance="a", part="spot"}', values: 60x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: OmegaRoundStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, part: spot}
            exp_annotations:
              summary: "spot on a has been in one round for over a minute."
