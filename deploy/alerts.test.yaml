# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: silence fires only when every scheduler is silent, and ends with it
    interval: 1m
    input_series:
      - { series: 'tenure_seconds_since_dispatch{job="tenure",instance="a"}', values: "0+60x15" }
      - { series: 'tenure_seconds_since_dispatch{job="tenure",instance="b"}', values: "1x5 61+60x4 1x4" }
    alert_rule_test:
      - { alertname: TenureDispatchSilent, eval_time: 5m }
      - { alertname: TenureDispatchSilent, eval_time: 6m }
      - alertname: TenureDispatchSilent
        eval_time: 7m
        exp_alerts:
          - exp_labels: { job: tenure, severity: critical }
            exp_annotations: { summary: No scheduler has dispatched for over two minutes. }
      - { alertname: TenureDispatchSilent, eval_time: 11m }
      - { alertname: TenureSchedulerAbsent, eval_time: 11m }

  - name: a restart is not an absence, but the last scheduler's end is, even while workers report
    interval: 1m
    input_series:
      - { series: 'tenure_seconds_since_dispatch{job="tenure",instance="a"}', values: "1 1 stale 1 1 stale" }
      - { series: 'tenure_dependency_up{job="tenure",instance="worker",dependency="database"}', values: "1x10" }
    alert_rule_test:
      - { alertname: TenureSchedulerAbsent, eval_time: 2m }
      - { alertname: TenureSchedulerAbsent, eval_time: 6m }
      - alertname: TenureSchedulerAbsent
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No scheduler is reporting, so nothing may be dispatched." }

  - name: an old queue fires once for its kind, and a burst that clears does not
    interval: 1m
    input_series:
      - { series: 'tenure_oldest_queued_run_seconds{job="tenure",instance="a",kind="stuck"}', values: "0+60x10" }
      - { series: 'tenure_oldest_queued_run_seconds{job="tenure",instance="b",kind="stuck"}', values: "0+60x10" }
      - { series: 'tenure_oldest_queued_run_seconds{job="tenure",instance="a",kind="burst"}', values: "0+60x7 0x2" }
    alert_rule_test:
      - { alertname: TenureQueueOld, eval_time: 7m }
      - alertname: TenureQueueOld
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: tenure, kind: stuck, severity: critical }
            exp_annotations: { summary: Work of the kind stuck has waited over five minutes to start. }

  - name: dead letters fire once, until they are gone
    interval: 1m
    input_series:
      - { series: 'tenure_dead_letters{job="tenure",instance="a"}', values: "0 1 1 0" }
      - { series: 'tenure_dead_letters{job="tenure",instance="b"}', values: "0 1 1 0" }
    alert_rule_test:
      - { alertname: TenureDeadLetters, eval_time: 0m }
      - alertname: TenureDeadLetters
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: tenure, severity: warning }
            exp_annotations: { summary: There are dead letters; run `tenure dead-letters list`. }
      - { alertname: TenureDeadLetters, eval_time: 3m }

  - name: an outage names its dependency, and a blip does not fire
    interval: 1m
    input_series:
      - { series: 'tenure_dependency_up{job="tenure",instance="a",dependency="broker"}', values: "1 0 0 0" }
      - { series: 'tenure_dependency_up{job="tenure",instance="b",dependency="broker"}', values: "1 1 1 1" }
      - { series: 'tenure_dependency_up{job="tenure",instance="a",dependency="database"}', values: "1 1 1 0" }
    alert_rule_test:
      - alertname: TenureDependencyDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: tenure, dependency: broker, severity: warning }
            exp_annotations: { summary: A process cannot reach its broker. }

  - name: the first failed run fires, and refusals do not
    interval: 1m
    input_series:
      - { series: 'tenure_runs_total{job="tenure",kind="billing",status="failed"}', values: "0 0 1x20" }
      - { series: 'tenure_runs_total{job="tenure",kind="mail",status="refused"}', values: "0+1x22" }
    alert_rule_test:
      - { alertname: TenureRunsFailed, eval_time: 1m }
      - alertname: TenureRunsFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: { kind: billing, severity: warning }
            exp_annotations: { summary: Runs of the kind billing used up their attempts; run `tenure runs --failed`. }
      - { alertname: TenureRunsFailed, eval_time: 20m }

  - name: a vendor's outage of two hours fires at once, pages only once, and ends by itself
    interval: 1m
    input_series:
      - { series: 'tenure_breaker_open{job="tenure",kind="billing"}', values: "0 1x119 0x10" }
      - { series: 'tenure_behind_seconds{job="tenure",kind="billing"}', values: "0+60x120 0x10" }
      - { series: 'tenure_oldest_queued_run_seconds{job="tenure",kind="billing"}', values: "0+60x120 0x10" }
      - { series: 'tenure_kind_held{job="tenure",kind="billing"}', values: "0x131" }
    alert_rule_test:
      - { alertname: TenureBreakerOpen, eval_time: 1m }
      - alertname: TenureBreakerOpen
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: tenure, kind: billing, severity: critical }
            exp_annotations: { summary: "The kind billing has an outage; run `tenure search causes`." }
      - { alertname: TenureKindBehind, eval_time: 12m }
      - alertname: TenureKindBehind
        eval_time: 13m
        exp_alerts:
          - exp_labels: { job: tenure, kind: billing, severity: warning }
            exp_annotations: { summary: "The kind billing is over ten minutes behind." }
      - { alertname: TenureQueueOld, eval_time: 60m }
      - { alertname: TenureBreakerOpen, eval_time: 122m }
      - { alertname: TenureKindBehind, eval_time: 122m }

  - name: a deploy that refuses every payload fires at the first run, and again at the first pause
    interval: 1m
    input_series:
      - { series: 'tenure_invalid_payload_runs{job="tenure",kind="billing"}', values: "0 3+3x9 0x20" }
      - { series: 'tenure_schedule_pauses_total{job="tenure",kind="billing",reason="failures"}', values: "0x4 3x25" }
    alert_rule_test:
      - { alertname: TenurePayloadsRefused, eval_time: 0m }
      - alertname: TenurePayloadsRefused
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: tenure, kind: billing, severity: critical }
            exp_annotations: { summary: "The kind billing no longer takes its saved payloads." }
      - { alertname: TenureSchedulesPaused, eval_time: 4m }
      - alertname: TenureSchedulesPaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: { kind: billing, severity: warning }
            exp_annotations: { summary: "Failures have paused schedules of the kind billing." }
      - { alertname: TenurePayloadsRefused, eval_time: 12m }
      - { alertname: TenureSchedulesPaused, eval_time: 25m }

  - name: one throw after a commit fires
    interval: 1m
    input_series:
      - { series: 'tenure_threw_after_commit_runs{job="tenure",kind="billing"}', values: "0 1x5" }
    alert_rule_test:
      - { alertname: TenureThrewAfterCommit, eval_time: 0m }
      - alertname: TenureThrewAfterCommit
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: tenure, kind: billing, severity: critical }
            exp_annotations:
              summary: A handler of the kind billing threw after its commit, so some of its work may be undone.

  - name: a hold is not lateness, but one that is forgotten fires
    interval: 1m
    input_series:
      - { series: 'tenure_kind_held{job="tenure",kind="billing"}', values: "1x70" }
      - { series: 'tenure_behind_seconds{job="tenure",kind="billing"}', values: "0+60x70" }
      - { series: 'tenure_oldest_queued_run_seconds{job="tenure",kind="billing"}', values: "0+60x70" }
    alert_rule_test:
      - { alertname: TenureKindBehind, eval_time: 30m }
      - { alertname: TenureQueueOld, eval_time: 30m }
      - { alertname: TenureKindHeld, eval_time: 59m }
      - alertname: TenureKindHeld
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: tenure, kind: billing, severity: warning }
            exp_annotations: { summary: "The kind billing has been held for an hour." }

  - name: work of a kind that has left the config fires once a rename has had its time
    interval: 1m
    input_series:
      - { series: 'tenure_kind_undeclared{job="tenure",kind="billing"}', values: "1x20" }
    alert_rule_test:
      - { alertname: TenureKindUndeclared, eval_time: 14m }
      - alertname: TenureKindUndeclared
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: tenure, kind: billing, severity: warning }
            exp_annotations: { summary: "The kind billing has work, but is not in the config." }

  - name: a workspace that is enabled where a move has fenced it fires once the move has had its time
    interval: 1m
    input_series:
      - { series: 'tenure_fenced_workspaces{job="tenure"}', values: "1x20" }
    alert_rule_test:
      - { alertname: TenureWorkspaceFenced, eval_time: 14m }
      - alertname: TenureWorkspaceFenced
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: tenure, severity: warning }
            exp_annotations: { summary: "A workspace is enabled here, but a move keeps its schedules from running." }
