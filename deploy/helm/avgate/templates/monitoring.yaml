{{- /* A job for each release, so that two releases' alerts and graphs stay apart. */}}
{{- $job := printf "%s/%s" .Release.Namespace (include "avgate.name" .) }}
{{- $labels := merge (include "avgate.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "avgate.name" . }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "avgate.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: {{ .Values.existingSecret }}, key: metrics-key}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $job }}}
        - {action: replace, targetLabel: role, sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]}
      metricRelabelings:
        # Every gateway repeats its workers' vllm: series. Keep the workers' own copy.
        - {action: drop, sourceLabels: [__name__, worker], regex: 'vllm:.+;.+:\d+/.+'}
        # The operator's own `endpoint` label has pushed avgate's aside.
        - {action: replace, sourceLabels: [exported_endpoint], regex: (.+), targetLabel: endpoint}
        - {action: labeldrop, regex: exported_endpoint}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "avgate.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yml" | replace "job=\"avgate\"" (printf "job=%q" $job) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "avgate.name" . }}-dashboard
  labels:
    {{- include "avgate.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  avgate.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
