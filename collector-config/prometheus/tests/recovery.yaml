rule_files: [../rules/recording.yaml, ../rules/alerts.yaml]
evaluation_interval: 1m
group_eval_order: [agent-otel-recording, agent-otel-alerts]

tests:
  - name: a low recovery rate fires once it has lasted, though the worker restarts meanwhile
    interval: 1m
    input_series:
      - {series: 'agent_otel_onsets_total{job="s", instance="old", gen_ai_agent_name="a"}', values: 0+4x12 stale}
      - {series: 'agent_otel_episodes_total{job="s", instance="old", gen_ai_agent_name="a", agent_otel_outcome="recovered"}', values: 0+1x12 stale}
      - {series: 'agent_otel_episodes_total{job="s", instance="old", gen_ai_agent_name="a", agent_otel_outcome="unrecovered"}', values: 0+3x12 stale}
      - {series: 'agent_otel_onsets_total{job="s", instance="new", gen_ai_agent_name="a"}', values: _x15 4+4x10}
      - {series: 'agent_otel_episodes_total{job="s", instance="new", gen_ai_agent_name="a", agent_otel_outcome="recovered"}', values: _x15 1+1x10}
      - {series: 'agent_otel_episodes_total{job="s", instance="new", gen_ai_agent_name="a", agent_otel_outcome="unrecovered"}', values: _x15 3+3x10}
    alert_rule_test:
      - {alertname: AgentRecoveryRateLow, eval_time: 15m, exp_alerts: []}
      - alertname: AgentRecoveryRateLow
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, job: s, gen_ai_agent_name: a}
            exp_annotations:
              summary: a rarely recovers
              description: It recovered from 25% of its episodes in the last hour.
              runbook_url: docs/runbook.md#agentrecoveryratelow

  - name: a few episodes are too few to judge
    interval: 1m
    input_series:
      - {series: 'agent_otel_onsets_total{job="s", gen_ai_agent_name="a"}', values: 10x30}
      - {series: 'agent_otel_episodes_total{job="s", gen_ai_agent_name="a", agent_otel_outcome="unrecovered"}', values: 7x30}
      - {series: 'agent_otel_rtd_bucket{job="s", gen_ai_agent_name="a", le="6.0"}', values: 0x30}
      - {series: 'agent_otel_rtd_bucket{job="s", gen_ai_agent_name="a", le="+Inf"}', values: 3x30}
    alert_rule_test:
      - {alertname: AgentRecoveryRateLow, eval_time: 30m, exp_alerts: []}
      - {alertname: AgentRtdHigh, eval_time: 30m, exp_alerts: []}

  - name: the end of the working day is no low recovery rate
    interval: 1m
    input_series:
      # Seven in ten recover at once. The rest idle out 30 minutes later. Traffic stops at 120.
      - {series: 'agent_otel_onsets_total{job="s", gen_ai_agent_name="a"}', values: 0+10x120 1200x100}
      - {series: 'agent_otel_episodes_total{job="s", gen_ai_agent_name="a", agent_otel_outcome="recovered"}', values: 0+7x120 840x100}
      - {series: 'agent_otel_episodes_total{job="s", gen_ai_agent_name="a", agent_otel_outcome="unrecovered"}', values: 0x29 0+3x120 360x70}
    promql_expr_test:
      - expr: count(agent:agent_otel_recovery_rate:ratio1h < 0.5)
        eval_time: 175m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count_over_time(ALERTS[4h])
        eval_time: 220m
        exp_samples: []

  - name: slow recoveries fire, and a thin tail of them does not
    interval: 1m
    input_series:
      - {series: 'agent_otel_rtd_bucket{job="s", gen_ai_agent_name="a", le="6.0"}', values: 0+3x30}
      - {series: 'agent_otel_rtd_bucket{job="s", gen_ai_agent_name="a", le="+Inf"}', values: 0+5x30}
      - {series: 'agent_otel_rtd_bucket{job="s", gen_ai_agent_name="quick", le="6.0"}', values: 0+9x30}
      - {series: 'agent_otel_rtd_bucket{job="s", gen_ai_agent_name="quick", le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - alertname: AgentRtdHigh
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: s, gen_ai_agent_name: a}
            exp_annotations:
              summary: a recovers slowly
              description: 40% of its recoveries in the last hour took 7 turns or more.
              runbook_url: docs/runbook.md#agentrtdhigh

  - name: a long open episode fires
    interval: 1m
    input_series:
      - {series: 'agent_otel_turns_total{job="s", instance="1", gen_ai_agent_name="a"}', values: 0+2x15}
      - {series: 'agent_otel_longest_open_episode{job="s", instance="1", gen_ai_agent_name="a"}', values: 0+2x15}
    alert_rule_test:
      - alertname: AgentStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: s, gen_ai_agent_name: a}
            exp_annotations:
              summary: a is stuck
              description: An episode has been open for 24 turns.
              runbook_url: docs/runbook.md#agentstuck

  - name: a short episode, one that soon closes and one on a stopped worker are not stuck
    interval: 1m
    input_series:
      - {series: 'agent_otel_turns_total{job="s", instance="1", gen_ai_agent_name="a"}', values: 0+2x20}
      - {series: 'agent_otel_longest_open_episode{job="s", instance="1", gen_ai_agent_name="a"}', values: 4x10 12 14 0x8}
      - {series: 'agent_otel_turns_total{job="s", instance="stopped", gen_ai_agent_name="a"}', values: 30x20}
      - {series: 'agent_otel_longest_open_episode{job="s", instance="stopped", gen_ai_agent_name="a"}', values: 25x20}
    alert_rule_test:
      - {alertname: AgentStuck, eval_time: 9m, exp_alerts: []}
      - {alertname: AgentStuck, eval_time: 18m, exp_alerts: []}
