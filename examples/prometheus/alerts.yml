# Example Prometheus alerts for a cell. Scrape each part's --metrics address under the job name "omega".
groups:
  - name: omega
    rules:
      - alert: OmegaPartDown
        expr: up{job="omega"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: OmegaNoLeader
        expr: omega_store_has_leader == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The member {{ $labels.instance }} has no leader. See `omega member list`."
      - alert: OmegaFrequentElections
        expr: changes(omega_store_term[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} saw {{ $value }} elections in 15 minutes. Look at the network and at fsync times."
      - alert: OmegaClockSkew
        expr: abs(omega_store_clock_skew_seconds) > 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value }} s off the cell's time. Look at its time service."
      - alert: OmegaStalled
        expr: omega_client_stalled > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} keeps failing for {{ $value }} objects. Its log says which, and why."
      - alert: OmegaPanics
        expr: increase(omega_client_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.author }} has panicked. Its log says where."
      - alert: OmegaSlowDisk
        expr: histogram_quantile(0.99, rate(omega_store_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes over 100 ms."
      - alert: OmegaSlowCommits
        expr: histogram_quantile(0.99, rate(omega_store_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One commit in a hundred on {{ $labels.instance }} takes over 500 ms."
      - alert: OmegaCellNearlyFull
        expr: omega_store_cell_bytes / omega_store_cell_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Objects take {{ $value | humanizePercentage }} of --size-limit. At the limit nothing is created."
      - alert: OmegaWatchLags
        expr: omega_store_watch_lag_revisions > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A client of {{ $labels.instance }} is {{ $value }} revisions behind. See `omega get schedulers`."
      # Every member counts every transaction, so members are not added up.
      - alert: OmegaSchedulerLosesMostRaces
        expr: |
          max by (scheduler) (sum without (rule) (rate(omega_store_conflicts_total[10m])))
            > max by (scheduler) (rate(omega_store_commits_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scheduler }} is refused more often than it commits. See `omega txn stats`."
      - alert: OmegaRoundStuck
        expr: time() - (omega_client_round_start_time_seconds > 0) > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} on {{ $labels.instance }} has been in one round for over a minute."
      - alert: OmegaNoActiveInstance
        expr: max by (part) (omega_client_is_active) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} is paused, or all its instances stand by."
      - alert: OmegaClientCutOff
        expr: omega_client_lost_watches > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store."
