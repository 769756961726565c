# For `promtool test rules`.
rule_files:
  - ../../../deploy/alerts.yml

tests:
  - name: ordinary trouble, one crash and a backlog that drains raise nothing
    interval: 1m
    input_series:
      - series: 'turnkeep_process_restarts_total{instance="a"}'
        values: 0+0x50 1+0x9
      - series: 'up{job="turnkeep", instance="a"}'
        values: 1+0x60
      - series: 'turnkeep_turns_total{turnkeep_outcome="completed"}'
        values: 0+100x60
      - series: 'turnkeep_turns_total{turnkeep_outcome="failed", error_type="PROVIDER_QUOTA"}'
        values: 0+2x60
      - series: 'turnkeep_turns_total{turnkeep_outcome="failed", error_type="INTERNAL"}'
        values: 0+0x60
      - series: 'rpc_server_call_duration_seconds_count{rpc_response_status_code="NOT_FOUND"}'
        values: 0+100x60
      - series: 'rpc_server_call_duration_seconds_count{rpc_response_status_code="UNAVAILABLE"}'
        values: 0+2x60
      - series: 'gen_ai_client_operation_duration_seconds_count{gen_ai_provider_name="openai"}'
        values: 0+100x60
      - series: 'turnkeep_provider_errors_total{gen_ai_provider_name="openai"}'
        values: 0+10x60
      - series: 'gen_ai_client_operation_time_to_first_chunk_seconds_bucket{gen_ai_provider_name="openai", le="30"}'
        values: 0+100x60
      - series: 'gen_ai_client_operation_time_to_first_chunk_seconds_bucket{gen_ai_provider_name="openai", le="60"}'
        values: 0+100x60
      - series: 'gen_ai_client_operation_time_to_first_chunk_seconds_bucket{gen_ai_provider_name="openai", le="+Inf"}'
        values: 0+100x60
      - series: 'turnkeep_turns_queued'
        values: 5000-50x60
      - series: 'turnkeep_schedule_times_total{turnkeep_outcome="skipped"}'
        values: 0+1x60
      - series: 'turnkeep_takeovers_total{turnkeep_cause="crash"}'
        values: 0+0x32 900+0x27
      - series: 'turnkeep_takeovers_total{turnkeep_cause="handover"}'
        values: 0+50x60
      - series: 'turnkeep_commit_duration_seconds_bucket{le="0.5"}'
        values: 0+100x60
      - series: 'turnkeep_commit_duration_seconds_bucket{le="1"}'
        values: 0+100x60
      - series: 'turnkeep_commit_duration_seconds_bucket{le="+Inf"}'
        values: 0+100x60
      - series: 'turnkeep_event_loop_lag_seconds_bucket{instance="a", le="0.25"}'
        values: 0+100x60
      - series: 'turnkeep_event_loop_lag_seconds_bucket{instance="a", le="0.5"}'
        values: 0+100x60
      - series: 'turnkeep_event_loop_lag_seconds_bucket{instance="a", le="+Inf"}'
        values: 0+100x60
    promql_expr_test:
      - expr: ALERTS
        eval_time: 60m
        exp_samples: []

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - series: 'turnkeep_process_restarts_total{instance="a"}'
        values: 0+1x60
      - series: 'up{job="turnkeep", instance="a"}'
        values: 0+0x60
      - series: 'turnkeep_turns_total{turnkeep_outcome="completed"}'
        values: 0+100x60
      - series: 'turnkeep_turns_total{turnkeep_outcome="failed", error_type="PROVIDER_QUOTA"}'
        values: 0+10x60
      - series: 'turnkeep_turns_total{turnkeep_outcome="failed", error_type="INTERNAL"}'
        values: 0+0x50 1+0x9
      - series: 'rpc_server_call_duration_seconds_count{rpc_response_status_code="NOT_FOUND"}'
        values: 0+100x60
      - series: 'rpc_server_call_duration_seconds_count{rpc_response_status_code="UNAVAILABLE"}'
        values: 0+10x60
      - series: 'gen_ai_client_operation_duration_seconds_count{gen_ai_provider_name="openai"}'
        values: 0+100x60
      - series: 'turnkeep_provider_errors_total{gen_ai_provider_name="openai"}'
        values: 0+30x60
      - series: 'gen_ai_client_operation_time_to_first_chunk_seconds_bucket{gen_ai_provider_name="openai", le="30"}'
        values: 0+50x60
      - series: 'gen_ai_client_operation_time_to_first_chunk_seconds_bucket{gen_ai_provider_name="openai", le="60"}'
        values: 0+100x60
      - series: 'gen_ai_client_operation_time_to_first_chunk_seconds_bucket{gen_ai_provider_name="openai", le="+Inf"}'
        values: 0+100x60
      - series: 'turnkeep_turns_queued'
        values: 0+50x60
      - series: 'turnkeep_takeovers_total{turnkeep_cause="crash"}'
        values: 0+0x12 1+0x19 2+0x19 3+0x7
      - series: 'turnkeep_takeovers_total{turnkeep_cause="handover"}'
        values: 0+50x60
      - series: 'turnkeep_commit_duration_seconds_bucket{le="0.5"}'
        values: 0+50x60
      - series: 'turnkeep_commit_duration_seconds_bucket{le="1"}'
        values: 0+100x60
      - series: 'turnkeep_commit_duration_seconds_bucket{le="+Inf"}'
        values: 0+100x60
      - series: 'turnkeep_event_loop_lag_seconds_bucket{instance="a", le="0.25"}'
        values: 0+50x60
      - series: 'turnkeep_event_loop_lag_seconds_bucket{instance="a", le="0.5"}'
        values: 0+100x60
      - series: 'turnkeep_event_loop_lag_seconds_bucket{instance="a", le="+Inf"}'
        values: 0+100x60
      - series: 'turnkeep_webhook_oldest_pending_seconds{turnkeep_webhook="crm"}'
        values: 0+60x60
      - series: 'turnkeep_webhook_failed{turnkeep_webhook="crm"}'
        values: 0+1x60
      - series: 'turnkeep_schedule_times_total{turnkeep_outcome="refused"}'
        values: 0+0x30 1+0x29
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="TurnkeepDown"}', value: 1}
          - {labels: '{alertname="TurnkeepTurnsFailing"}', value: 1}
          - {labels: '{alertname="TurnkeepServerFault"}', value: 1}
          - {labels: '{alertname="TurnkeepCallsFailing"}', value: 1}
          - {labels: '{alertname="TurnkeepProviderErrors"}', value: 1}
          - {labels: '{alertname="TurnkeepSlowFirstToken"}', value: 1}
          - {labels: '{alertname="TurnkeepQueueGrowing"}', value: 1}
          - {labels: '{alertname="TurnkeepRepeatedCrashes"}', value: 1}
          - {labels: '{alertname="TurnkeepProcessesRestarting"}', value: 1}
          - {labels: '{alertname="TurnkeepSlowCommits"}', value: 1}
          - {labels: '{alertname="TurnkeepEventLoopLag"}', value: 1}
          - {labels: '{alertname="TurnkeepWebhookStuck"}', value: 1}
          - {labels: '{alertname="TurnkeepWebhookFailed"}', value: 1}
          - {labels: '{alertname="TurnkeepScheduleNotStarted"}', value: 1}
