apiVersion: 1
providers:
  - name: avgate
    type: file
    options: {path: /etc/grafana/dashboards}
