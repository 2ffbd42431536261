# Prometheus alert rules. docs/runbook.md has a section for each.
# Every scheduler reports the same gauges of kinds and dead letters, so those are taken by max, never summed.
groups:
  - name: tenure
    rules:
      - alert: TenureDispatchSilent
        # One working scheduler is enough.
        expr: min by (job) (tenure_seconds_since_dispatch) > 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No scheduler has dispatched for over two minutes.

      - alert: TenureSchedulerAbsent
        expr: absent(tenure_seconds_since_dispatch)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No scheduler is reporting, so nothing may be dispatched.

      - alert: TenureQueueOld
        expr: max by (job, kind) (tenure_oldest_queued_run_seconds) > 300 unless on (job, kind) (tenure_kind_held == 1 or tenure_breaker_open == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Work of the kind {{ $labels.kind }} has waited over five minutes to start.

      - alert: TenureKindBehind
        expr: max by (job, kind) (tenure_behind_seconds) > 600 unless on (job, kind) tenure_kind_held == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The kind {{ $labels.kind }} is over ten minutes behind.

      - alert: TenureBreakerOpen
        expr: max by (job, kind) (tenure_breaker_open) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The kind {{ $labels.kind }} has an outage; run `tenure search causes`.

      - alert: TenurePayloadsRefused
        expr: max by (job, kind) (tenure_invalid_payload_runs) > 0
        labels:
          severity: critical
        annotations:
          summary: The kind {{ $labels.kind }} no longer takes its saved payloads.

      - alert: TenureThrewAfterCommit
        expr: max by (job, kind) (tenure_threw_after_commit_runs) > 0
        labels:
          severity: critical
        annotations:
          summary: A handler of the kind {{ $labels.kind }} threw after its commit, so some of its work may be undone.

      - alert: TenureSchedulesPaused
        expr: sum by (kind) (increase(tenure_schedule_pauses_total{reason="failures"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Failures have paused schedules of the kind {{ $labels.kind }}.

      - alert: TenureKindHeld
        expr: max by (job, kind) (tenure_kind_held) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The kind {{ $labels.kind }} has been held for an hour.

      - alert: TenureKindUndeclared
        expr: max by (job, kind) (tenure_kind_undeclared) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The kind {{ $labels.kind }} has work, but is not in the config.

      - alert: TenureWorkspaceFenced
        expr: max by (job) (tenure_fenced_workspaces) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A workspace is enabled here, but a move keeps its schedules from running.

      - alert: TenureDeadLetters
        expr: max by (job) (tenure_dead_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: There are dead letters; run `tenure dead-letters list`.

      - alert: TenureDependencyDown
        expr: min by (job, dependency) (tenure_dependency_up) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A process cannot reach its {{ $labels.dependency }}.

      - alert: TenureRunsFailed
        expr: sum by (kind) (increase(tenure_runs_total{status="failed"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Runs of the kind {{ $labels.kind }} used up their attempts; run `tenure runs --failed`.
