# Alerting rules for Prometheus. The thresholds are a start: fit them to your hosts.
groups:
  - name: unitbox
    rules:
      - alert: UnitboxMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*unitbox.prom"} > 300
        labels:
          severity: warning
        annotations:
          summary: unitbox's metrics are no longer written. See `systemctl status unitbox-metrics`.
      - alert: UnitboxMetricsIncomplete
        expr: unitbox_metrics_source_up == 0 or unitbox_audit_lag_seconds > 600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Some of unitbox's metrics are missing or behind. `unitbox metrics` says why.
      - alert: UnitboxRunsBreak
        expr: increase(unitbox_runs_ended_total{cause=~"lost|helper-failed|not-started|disk-full"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Runs end with the cause {{ $labels.cause }}. See `unitbox list --all`.
      - alert: UnitboxStartsSlow
        expr: histogram_quantile(0.95, rate(unitbox_start_duration_seconds_bucket[10m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One {{ $labels.start }} start in twenty takes over a second.
      - alert: UnitboxManyRefusals
        expr: sum without (kind) (rate(unitbox_refusals_total[5m])) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Agents are refused every second. See `unitbox audit --refusals --policy {{ $labels.policy }}`.
      - alert: UnitboxApprovalWaits
        expr: unitbox_approval_wait_seconds > 60
        labels:
          severity: warning
        annotations:
          summary: A request has waited a minute for a person. See `unitbox pending`.
      - alert: UnitboxBudgetNearlySpent
        expr: unitbox_budget_spent_ratio > 0.9
        labels:
          severity: warning
        annotations:
          summary: Budget {{ $labels.budget }} of policy {{ $labels.policy }} is nearly spent.
      - alert: UnitboxTokenNotIssued
        expr: increase(unitbox_token_failures_total{action="issue"}[10m]) > 2
        labels:
          severity: critical
        annotations:
          summary: Runs of policy {{ $labels.policy }} get no tokens.
      - alert: UnitboxTokenNotRevoked
        expr: increase(unitbox_token_failures_total{action="revoke"}[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: A token of policy {{ $labels.policy }} may outlive its run. The audit says until when.
      - alert: UnitboxPolicyNotReloaded
        expr: unitbox_runs_outdated > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Runs have an old policy. See `unitbox reload --policy {{ $labels.policy }}`.
      - alert: UnitboxPoolEmpty
        expr: unitbox_pool_ready == 0 and unitbox_pool_size > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The pool of policy {{ $labels.policy }} stays empty. See `unitbox pool`.
      - alert: UnitboxDiskNearlyFull
        expr: unitbox_disk_available_bytes / unitbox_disk_size_bytes < 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Less than a tenth is free for {{ $labels.folder }}.
