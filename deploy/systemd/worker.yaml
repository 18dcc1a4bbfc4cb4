listen: 0.0.0.0:8000  # plain HTTP: keep it on a private network
cache_dir: /var/cache/avgate/media
drain_s: 60  # keep TimeoutStopSec in the unit above this
keys:  # the variables are in /etc/avgate/env
  - name: gateway  # the gateways give it as the model's `api_key`
    key: ${AVGATE_API_KEY}
  - name: prometheus  # reads /metrics, and can use no model
    key: ${AVGATE_METRICS_KEY}
    models: []
models:
  qwen:
    model: Qwen/Qwen3-Omni-30B-A3B-Instruct
