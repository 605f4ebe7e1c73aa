# A series moves to another processor at a failover, so rules drop `instance` to keep their `for` running.
groups:
  - name: rota-roles
    rules:
      - alert: RotaNoLeader
        expr: (sum(rota_processor_leader) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No processor leads, so no job starts. Run `rota status`, and read the processor's log.
      - alert: RotaProblem
        expr: max by (kind) (rota_problems) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The cluster has a problem of the kind {{ $labels.kind }}. `rota status` says what it is.
      - alert: RotaGatewayDown
        expr: up{job="rota-gateway"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway at {{ $labels.instance }} does not answer. Start it again.
      - alert: RotaProcessorDown
        expr: up{job="rota-processor"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The processor at {{ $labels.instance }} does not answer. Start it again.
      - alert: RotaSchedulerBehind
        expr: max(rota_processor_input_lag_seconds) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Inputs wait {{ $value | humanizeDuration }} for the scheduler. Check its CPU, and Kafka.
      - alert: RotaSchedulerRebuilding
        expr: sum(increase(rota_processor_rebuilds_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The scheduler keeps dropping its state. The processor's log says why.
      - alert: RotaExportBehind
        expr: max(rota_processor_export_lag_facts) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The public events are {{ $value | humanize }} facts behind. Read the processor's log.
      - alert: RotaTelemetryBehind
        expr: max(rota_telemetry_lag_seconds) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Readings are {{ $value | humanizeDuration }} late. Start another processor.
      - alert: RotaRecordsRejected
        expr: >-
          sum(increase(rota_processor_rejected_records_total{topic!="journal"}[15m])) > 0
          or sum(increase(rota_telemetry_rejected_records_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something writes records that Rota cannot read. Check that every role has the same release.

  - name: rota-nodes
    rules:
      - alert: RotaNodeAway
        expr: max by (node) (rota_node_state{state=~"unreachable|lost"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is silent. Start its agent, or run `rota nodes remove`.
      - alert: RotaReadingsStale
        expr: >-
          max by (node) (rota_node_reading_stale) == 1
          and on (node) rota_node_state{state="ready"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} takes jobs but sends no readings. Read its agent's log.
      - alert: RotaNodeDiskFull
        expr: max by (node) (rota_node_used_disk_bytes / rota_node_disk_bytes) > 0.95
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.node }} is {{ $value | humanizePercentage }} full. Use `rota rm`.
      - alert: RotaNodeBacklog
        expr: max by (node) (rota_node_backlog_bytes) > 256 * 1024 * 1024
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has {{ $value | humanize1024 }}B unsent. Check its link to Kafka.
      - alert: RotaGpuUnhealthy
        expr: min by (node, gpu) (rota_gpu_healthy) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is lost or hangs. Check nvidia-smi there.
      - alert: RotaGpuHot
        expr: max by (node, gpu) (rota_gpu_temperature_celsius) > 90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is at {{ $value }} °C. Check its cooling.

  - name: rota-work
    rules:
      - alert: RotaGpuIdleWhileOthersWait
        expr: max by (node, gpu) (rota_gpu_held_idle_seconds) > 1800 and on () sum(rota_queue_gpus) > 0
        labels: {severity: info}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is held but idle. `rota usage` says by whom.
      - alert: RotaQueueStuck
        expr: >-
          max(rota_queue_longest_wait_seconds) > 1800
          and sum(rota_jobs{state=~"starting|running|stopping"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait while nothing runs. `rota why` says what they lack.
      - alert: RotaExperimentHeld
        expr: max(rota_held_experiments) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An experiment is held. See `rota ls`, and release it with `rota unpause`.
      - alert: RotaDeadlineAtRisk
        expr: max by (experiment, project, user) (rota_experiment_late) == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: Experiment {{ $labels.experiment }} of {{ $labels.user }} will miss its deadline. Add nodes.
