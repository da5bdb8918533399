# No alert is labelled with a worker, and `keep_firing_for` bridges a restart of the workers or of
# the Collector. Put the address of your copy of the docs in front of each `runbook_url`.

groups:
  - name: agent-otel-alerts
    rules:
      # A worker reports drift only after three windows, so the two drift alerts need no `for`.
      # It takes most of the traffic to fire them, or each added worker would add false alarms.
      # Restarted workers need three windows again: meanwhile a low score keeps the alert firing.
      - alert: AgentDrifting
        expr: |
          (
            sum without (agent_otel_kind) (agent:agent_otel_drifting:mean{agent_otel_kind="composite"}) > 0.5
            and on (job, gen_ai_agent_name)
              sum by (job, gen_ai_agent_name) (worker:agent_otel_turns:weight) >= 20
          ) or (
            agent:agent_otel_asi:mean < 0.75
            and on (job, gen_ai_agent_name, gen_ai_workflow_name) ALERTS{alertname="AgentDrifting"}
          )
        keep_firing_for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.gen_ai_agent_name }}{{ $labels.gen_ai_workflow_name }} has drifted from its baseline"
          description: Its stability index was below the threshold in three windows in a row.
          runbook_url: docs/runbook.md#agentdrifting

      - alert: AgentDimensionCollapsed
        expr: |
          (
            sum without (agent_otel_kind) (agent:agent_otel_drifting:mean{agent_otel_kind="dimension"}) > 0.5
            and on (job, gen_ai_agent_name)
              sum by (job, gen_ai_agent_name) (worker:agent_otel_turns:weight) >= 20
          ) or (
            min without (agent_otel_dimension) (agent:agent_otel_asi_dimension:mean) < 0.5
            and on (job, gen_ai_agent_name, gen_ai_workflow_name) ALERTS{alertname="AgentDimensionCollapsed"}
          )
        keep_firing_for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A dimension of {{ $labels.gen_ai_agent_name }}{{ $labels.gen_ai_workflow_name }} has collapsed"
          description: >-
            One dimension was below its threshold in three windows in a row.
            {{- range printf "bottomk(1, agent:agent_otel_asi_dimension:mean{job=%q, gen_ai_agent_name=%q, gen_ai_workflow_name=%q})"
            $labels.job $labels.gen_ai_agent_name $labels.gen_ai_workflow_name | query }}
            The lowest is {{ .Labels.agent_otel_dimension }}, at {{ .Value | printf "%.2f" }}.{{ end }}
          runbook_url: docs/runbook.md#agentdimensioncollapsed

      # An abandoned episode closes half an hour late, so the rate sags whenever traffic falls.
      # Recoveries over onsets does not, and has to agree.
      - alert: AgentRecoveryRateLow
        expr: |
          agent:agent_otel_recovery_rate:ratio1h < 0.5
          and agent:agent_otel_rated_episodes:increase1h >= 20
          and
            agent:agent_otel_recovery_rate:ratio1h * agent:agent_otel_rated_episodes:increase1h
            / (sum by (job, gen_ai_agent_name) (agent:agent_otel_onsets:increase1h) >= 20) < 0.5
        for: 15m
        keep_firing_for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.gen_ai_agent_name }} rarely recovers"
          description: It recovered from {{ $value | humanizePercentage }} of its episodes in the last hour.
          runbook_url: docs/runbook.md#agentrecoveryratelow

      - alert: AgentRtdHigh
        expr: |
          sum without (band) (agent:agent_otel_rtd_band:ratio1h{band="high"}) > 0.25
          and agent:agent_otel_rtd_count:increase1h >= 20
        for: 15m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.gen_ai_agent_name }} recovers slowly"
          description: "{{ $value | humanizePercentage }} of its recoveries in the last hour took 7 turns or more."
          runbook_url: docs/runbook.md#agentrtdhigh

      # The last value of a killed worker lingers, so only workers that still take turns count.
      - alert: AgentStuck
        expr: |
          max by (job, gen_ai_agent_name) (
            agent_otel_longest_open_episode >= 10
            and on (job, instance, gen_ai_agent_name) worker:agent_otel_turns:increase5m > 0
          )
        for: 6m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.gen_ai_agent_name }} is stuck"
          description: An episode has been open for {{ $value }} turns.
          runbook_url: docs/runbook.md#agentstuck

      - alert: AgentTelemetryDropped
        expr: |
          sum by (job, agent_otel_reason) (
            agent:agent_otel_dropped:increase1h{agent_otel_reason!="orphan_tool_call"}
          ) >= 10
          and sum by (job, agent_otel_reason) (agent:agent_otel_dropped:increase5m) > 0
        for: 10m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps dropping telemetry: {{ $labels.agent_otel_reason }}"
          description: "{{ $value | printf \"%.0f\" }} were dropped in the last hour, so its numbers are incomplete."
          runbook_url: docs/runbook.md#agenttelemetrydropped

      # The added label keeps the two sides of `or` apart. `_total` depends on the Collector's settings.
      - alert: AgentCollectorDropping
        expr: |
          sum by (job) (
            label_replace(
              rate({__name__=~"otelcol_(receiver_refused|exporter_send_failed)_spans(_total)?"}[5m]),
              "lost", "spans", "", ""
            )
            or rate({__name__=~"otelcol_(receiver_refused|exporter_send_failed)_metric_points(_total)?"}[5m])
          ) > 0
        for: 10m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          summary: The Collector keeps refusing or losing telemetry
          description: "{{ $value | humanize }} spans and metric points a second do not get through."
          runbook_url: docs/runbook.md#agentcollectordropping

      - alert: AgentCollectorDown
        expr: min by (job) (up{job="agent-otel-collector"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot reach the Collector
          description: Until it can, the alerts on agents see nothing new.
          runbook_url: docs/runbook.md#agentcollectordown
