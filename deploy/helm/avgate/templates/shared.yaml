apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "avgate.name" . }}
  labels: {{- include "avgate.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- if not .Values.uploads.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "avgate.name" . }}-uploads
  labels: {{- include "avgate.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.uploads.accessMode }}]
  {{- with .Values.uploads.storageClass }}
  storageClassName: {{ . }}
  {{- end }}
  resources: {requests: {storage: {{ .Values.uploads.size }}}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "avgate.name" . }}-workers
  labels: {{- include "avgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "avgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels:
              {{- include "avgate.selector" . | nindent 14 }}
              app.kubernetes.io/component: gateway
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Values.networkPolicy.monitoringNamespace | quote }}}
{{- end }}
