# Prometheus reads this file again whenever it changes.
- targets: ["avgate:8000"]
  labels: {role: gateway}

# List every `avgate worker` node too. The role keeps a request from being counted twice.
# - targets: ["gpu-1:8000", "gpu-2:8000"]
#   labels: {role: worker}
