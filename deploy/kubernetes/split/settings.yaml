# The settings that are not secret. docs/settings.md lists the others that can go here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenure
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: settings }
data:
  TENURE_HOST: 0.0.0.0
  TENURE_METRICS_PORT: "9464"
