# OTLP in, and out to any backend that takes OTLP over HTTP.
#
#   BACKEND_ENDPOINT=https://otlp.example.com BACKEND_HEADERS='{"api-key": "..."}' \
#     otelcol-contrib --config forward.yaml
#
# BACKEND_ENDPOINT  the base URL, without /v1/traces (required)
# BACKEND_HEADERS   request headers, as a JSON object (none)
# COLLECTOR_HOST    the address to listen on (127.0.0.1)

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
  otlp_http:
    endpoint: ${env:BACKEND_ENDPOINT}
    headers: ${env:BACKEND_HEADERS:-[]}
    retry_on_failure:
      initial_interval: 1s
      max_interval: 30s
      max_elapsed_time: 15m
    # One queue for each signal, in memory. Together they stay under the memory limit.
    sending_queue:
      sizer: bytes
      queue_size: 64_000_000
      # Hosted backends cap a request's size, some at 1 MB.
      batch:
        flush_timeout: 1s
        min_size: 500_000
        max_size: 900_000

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_HOST:-127.0.0.1}
                port: 8888
