# No batching, queue or retry, on purpose. The Collector then acknowledges only what a backend
# has taken, and whatever it cannot pass on waits in the job's journal and not in its memory.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

# Jaeger's Badger store puts each value into a key of at most 65,000 bytes, and fails the whole
# request over a longer one. Only text can be cut, so long lists become text first.
processors:
  transform/shorten:
    error_mode: ignore
    trace_statements:
      - context: resource
        statements:
          - stringify_all(resource.attributes) where Len(String(resource.attributes)) > 60000
          - truncate_all(resource.attributes, 60000)
      - context: span
        statements:
          - stringify_all(span.attributes) where Len(String(span.attributes)) > 60000
          - truncate_all(span.attributes, 60000)
          - set(span.name, Substring(span.name, 0, 60000)) where Len(span.name) > 60000
          - >-
            set(span.status.message, Substring(span.status.message, 0, 60000))
            where Len(span.status.message) > 60000
      - context: spanevent
        statements:
          - stringify_all(spanevent.attributes) where Len(String(spanevent.attributes)) > 60000
          - truncate_all(spanevent.attributes, 60000)
          - >-
            set(spanevent.name, Substring(spanevent.name, 0, 60000))
            where Len(spanevent.name) > 60000

exporters:
  otlp_http/jaeger:
    endpoint: http://jaeger:4318
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false
  otlp_http/prometheus:
    endpoint: http://prometheus:9090/api/v1/otlp
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [transform/shorten]
      exporters: [otlp_http/jaeger]
    metrics:
      receivers: [otlp]
      exporters: [otlp_http/prometheus]
