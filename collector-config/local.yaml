# OTLP in. Out: metrics for Prometheus to scrape, and a trace file for `agent-otel analyze`.
#
#   otelcol-contrib --config local.yaml
#
# COLLECTOR_HOST  the address to listen on (127.0.0.1)
# TRACE_FILE      where spans are written (traces/traces.jsonl)

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
    spike_limit_mib: 128

exporters:
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:8889
    # The rules and the dashboard expect these names.
    translation_strategy: UnderscoreEscapingWithSuffixes
    without_scope_info: true
    # Carries the exemplars that lead from an RTD bucket to a trace.
    enable_open_metrics: true
    # How long a stopped worker stays visible. Keep it above OTEL_METRIC_EXPORT_INTERVAL.
    metric_expiration: 5m
  file:
    path: ${env:TRACE_FILE:-traces/traces.jsonl}
    create_directory: true
    # Rotation bounds the disk used. It also makes a restart append to the file, not empty it.
    rotation:
      max_megabytes: 100
      max_backups: 9

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [file]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_HOST:-127.0.0.1}
                port: 8888
