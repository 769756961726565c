# Prometheus alert rules, for a scrape job named "turnkeep". Adjust the thresholds to your traffic.
groups:
  - name: turnkeep
    rules:
      - alert: TurnkeepDown
        expr: |
          up{job="turnkeep"} == 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: TurnkeepTurnsFailing
        expr: |
          sum(rate(turnkeep_turns_total{turnkeep_outcome="failed"}[5m]))
          / sum(rate(turnkeep_turns_total[5m])) > 0.05
        for: 10m
        labels:
          severity: page
        annotations:
          summary: "Over 5% of turns fail. The label error_type says why."

      - alert: TurnkeepServerFault
        expr: |
          sum by (error_type) (
            increase(turnkeep_turns_total{error_type=~"INTERNAL|RECOVERY_EXHAUSTED"}[15m])
          ) > 0
        labels:
          severity: ticket
        annotations:
          summary: "A turn failed with {{ $labels.error_type }}. See the log."

      - alert: TurnkeepCallsFailing
        expr: |
          sum(rate(rpc_server_call_duration_seconds_count{rpc_response_status_code=~"INTERNAL|UNAVAILABLE"}[5m]))
          / sum(rate(rpc_server_call_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels:
          severity: page
        annotations:
          summary: "Over 5% of RPCs fail on the server's side. Check the store."

      - alert: TurnkeepProviderErrors
        expr: |
          sum by (gen_ai_provider_name) (rate(turnkeep_provider_errors_total[5m]))
          / sum by (gen_ai_provider_name) (rate(gen_ai_client_operation_duration_seconds_count[5m])) > 0.2
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.gen_ai_provider_name }} fails more than one attempt for every five calls."

      - alert: TurnkeepSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (le, gen_ai_provider_name) (
            rate(gen_ai_client_operation_time_to_first_chunk_seconds_bucket[5m])
          )) > 30
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.gen_ai_provider_name }} takes over 30 s to start one reply in twenty."

      - alert: TurnkeepQueueGrowing
        expr: |
          max(turnkeep_turns_queued) > 100
          and max(turnkeep_turns_queued) > max(turnkeep_turns_queued offset 10m)
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "Turns arrive faster than they start. Their wait_reason says why."

      - alert: TurnkeepProcessesRestarting
        expr: increase(turnkeep_process_restarts_total[15m]) > 3
        labels:
          severity: page
        annotations:
          summary: "Processes of {{ $labels.instance }} keep ending. Its log says why."

      - alert: TurnkeepRepeatedCrashes
        expr: |
          count_over_time(
            (sum(increase(turnkeep_takeovers_total{turnkeep_cause="crash"}[5m])) > 0)[1h:5m]
          ) >= 3
        labels:
          severity: page
        annotations:
          summary: "Turns were taken over from dead servers at three or more times within an hour."

      - alert: TurnkeepSlowCommits
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(turnkeep_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "One commit in a hundred takes over 0.5 s. Check the store."

      - alert: TurnkeepEventLoopLag
        expr: |
          histogram_quantile(0.99, sum by (le, instance) (
            rate(turnkeep_event_loop_lag_seconds_bucket[5m])
          )) > 0.25
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.instance }} is short of CPU, or a tool blocks its event loop."

      - alert: TurnkeepWebhookStuck
        expr: max by (turnkeep_webhook) (turnkeep_webhook_oldest_pending_seconds) > 900
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "An event has waited 15 minutes for {{ $labels.turnkeep_webhook }}. `turnkeep deliveries` says why."

      - alert: TurnkeepWebhookFailed
        expr: max by (turnkeep_webhook) (turnkeep_webhook_failed) > 0
        labels:
          severity: ticket
        annotations:
          summary: "Events for {{ $labels.turnkeep_webhook }} were given up on. Mend it, and run `turnkeep deliveries --retry`."

      - alert: TurnkeepScheduleNotStarted
        expr: sum(increase(turnkeep_schedule_times_total{turnkeep_outcome=~"refused|fault"}[1h])) > 0
        labels:
          severity: ticket
        annotations:
          summary: "A schedule could not start its turn. `turnkeep schedules` or the server's log says why."
