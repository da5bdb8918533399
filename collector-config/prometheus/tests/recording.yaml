# promtool test rules tests/*.yaml

rule_files: [../rules/recording.yaml]
evaluation_interval: 1m
fuzzy_compare: true

tests:
  - name: counts are exact across workers that start, stop and pause
    interval: 1m
    input_series:
      # Began long ago: 60 turns in the hour.
      - series: agent_otel_turns_total{job="s", instance="old", gen_ai_agent_name="a", agent_otel_state="stable"}
        values: 1000+1x90
      # First seen at 7, and stopped at 9.
      - series: agent_otel_turns_total{job="s", instance="brief", gen_ai_agent_name="a", agent_otel_state="stable"}
        values: _x50 7 8 9 stale
      # Unseen for 20 minutes, across the start of the hour: 100 more since it was last seen.
      - series: agent_otel_turns_total{job="s", instance="paused", gen_ai_agent_name="a", agent_otel_state="stable"}
        values: 500x20 stale _x19 600x49
    promql_expr_test:
      - expr: sum(agent:agent_otel_turns:increase1h)
        eval_time: 90m
        exp_samples: [{labels: "{}", value: 169}]
      - expr: sum(agent:agent_otel_turns:increase5m)
        eval_time: 90m
        exp_samples: [{labels: "{}", value: 5}]

  - name: a worker that restarts under the same instance id is still counted
    interval: 1m
    input_series:
      - series: agent_otel_turns_total{job="s", instance="pod", gen_ai_agent_name="a", agent_otel_state="stable"}
        values: 1000+1x60 1+1x29
    promql_expr_test:
      - expr: round(sum(agent:agent_otel_turns:increase1h), 5)
        eval_time: 90m
        exp_samples: [{labels: "{}", value: 60}]

  - name: the recovery rate leaves out unknown outcomes, and is absent without episodes
    interval: 1m
    input_series:
      - series: agent_otel_episodes_total{instance="1", gen_ai_agent_name="a", agent_otel_outcome="recovered", agent_otel_reason="retry"}
        values: "2"
      - series: agent_otel_episodes_total{instance="2", gen_ai_agent_name="a", agent_otel_outcome="recovered", agent_otel_reason="quiet"}
        values: "1"
      - series: agent_otel_episodes_total{instance="1", gen_ai_agent_name="a", agent_otel_outcome="unrecovered", agent_otel_reason="idle"}
        values: "1"
      - series: agent_otel_episodes_total{instance="1", gen_ai_agent_name="a", agent_otel_outcome="unknown", agent_otel_reason="shutdown"}
        values: "50"
      - series: agent_otel_episodes_total{instance="1", gen_ai_agent_name="never", agent_otel_outcome="unrecovered", agent_otel_reason="idle"}
        values: "3"
      - series: agent_otel_episodes_total{instance="1", gen_ai_agent_name="calm", agent_otel_outcome="recovered", agent_otel_reason="retry"}
        values: "0"
    promql_expr_test:
      - expr: agent:agent_otel_recovery_rate:ratio1h + 0
        exp_samples:
          - {labels: '{gen_ai_agent_name="a"}', value: 0.75}
          - {labels: '{gen_ai_agent_name="never"}', value: 0}

  - name: a handover lowers the recovery rate only if nobody resumes it
    interval: 1m
    input_series:
      - series: agent_otel_episodes_total{instance="2", gen_ai_agent_name="a", agent_otel_outcome="recovered"}
        values: "6"
      - series: agent_otel_handovers_total{instance="1", gen_ai_agent_name="a", agent_otel_direction="out"}
        values: "10"
      - series: agent_otel_handovers_total{instance="2", gen_ai_agent_name="a", agent_otel_direction="in"}
        values: "8"
      # Resumed in this hour, suspended before it.
      - series: agent_otel_episodes_total{instance="2", gen_ai_agent_name="late", agent_otel_outcome="recovered"}
        values: "2"
      - series: agent_otel_handovers_total{instance="2", gen_ai_agent_name="late", agent_otel_direction="in"}
        values: "2"
    promql_expr_test:
      - expr: agent:agent_otel_recovery_rate:ratio1h + 0
        exp_samples:
          - {labels: '{gen_ai_agent_name="a"}', value: 0.75}
          - {labels: '{gen_ai_agent_name="late"}', value: 1}

  - name: the relapse rate is over all onsets
    interval: 1m
    input_series:
      - series: agent_otel_onsets_total{gen_ai_agent_name="a", agent_otel_relapse="true"}
        values: "1"
      - series: agent_otel_onsets_total{gen_ai_agent_name="a", agent_otel_relapse="false"}
        values: "3"
      - series: agent_otel_onsets_total{gen_ai_agent_name="calm", agent_otel_relapse="false"}
        values: "0"
    promql_expr_test:
      - expr: agent:agent_otel_relapse_rate:ratio1h + 0
        exp_samples: [{labels: '{gen_ai_agent_name="a"}', value: 0.25}]

  - name: RTD quantiles are whole turns, and bands read either spelling of a bound
    interval: 1m
    input_series:
      # Six recoveries in 1 turn, three in 3, and one in 7 to 10.
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="0"}', values: "0"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="1"}', values: "6"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="2"}', values: "6"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="3"}', values: "9"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="6.0"}', values: "9"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="10"}', values: "10"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="a", le="+Inf"}', values: "10"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="calm", le="2"}', values: "0"}
      - {series: 'agent_otel_rtd_bucket{gen_ai_agent_name="calm", le="+Inf"}', values: "0"}
    promql_expr_test:
      - expr: sum by (quantile) (agent:agent_otel_rtd:quantile1h)
        exp_samples:
          - {labels: '{quantile="0.5"}', value: 1}
          - {labels: '{quantile="0.9"}', value: 3}
          - {labels: '{quantile="0.99"}', value: 10}
      - expr: sum by (band) (agent:agent_otel_rtd_band:ratio1h)
        exp_samples:
          - {labels: '{band="low"}', value: 0.6}
          - {labels: '{band="medium"}', value: 0.3}
          - {labels: '{band="high"}', value: 0.1}

  - name: the fleet's index weighs workers by their turns, and skips those without a score
    interval: 1m
    input_series:
      - {series: 'agent_otel_turns_total{instance="1", gen_ai_agent_name="a"}', values: "300"}
      - {series: 'agent_otel_turns_total{instance="2", gen_ai_agent_name="a"}', values: "100"}
      - {series: 'agent_otel_turns_total{instance="2", gen_ai_agent_name="b"}', values: "200"}
      - {series: 'agent_otel_turns_total{instance="new", gen_ai_agent_name="a"}', values: "40"}
      - {series: 'agent_otel_asi{instance="1", gen_ai_agent_name="a", agent_otel_baseline="v1"}', values: "1"}
      - {series: 'agent_otel_asi{instance="2", gen_ai_agent_name="a", agent_otel_baseline="v1"}', values: "0"}
      - {series: 'agent_otel_asi{instance="1", gen_ai_workflow_name="w"}', values: "1"}
      - {series: 'agent_otel_asi{instance="2", gen_ai_workflow_name="w"}', values: "0.5"}
    promql_expr_test:
      - expr: agent:agent_otel_asi:mean + 0
        exp_samples:
          - {labels: '{gen_ai_agent_name="a"}', value: 0.75}
          - {labels: '{gen_ai_workflow_name="w"}', value: 0.75}
