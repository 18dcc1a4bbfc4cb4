# Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Alerts show at /alerts. To be told of them, name your Alertmanager:
# alerting:
#   alertmanagers: [{static_configs: [{targets: ["alertmanager:9093"]}]}]

scrape_configs:
  - job_name: avgate
    authorization: {credentials_file: metrics-key}
    file_sd_configs: [{files: [targets.yml]}]
    metric_relabel_configs:
      # Every gateway repeats the vllm: series of its `avgate worker` nodes. Keep the nodes' own copy.
      - source_labels: [__name__, worker]
        regex: 'vllm:.+;.+:\d+/.+'
        action: drop
