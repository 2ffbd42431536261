apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenure-worker
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: worker }
spec:
  replicas: 2
  strategy: { rollingUpdate: { maxUnavailable: 0 } }
  selector:
    matchLabels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # Otherwise a Service named `tenure` would set TENURE_PORT in every pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      # Up to 20 seconds for handlers to finish, and 5 more to give unfinished runs back.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: worker }
      containers:
        - name: worker
          image: tenure
          command: [tenure, worker]
          envFrom:
            - configMapRef: { name: tenure }
          env:
            - name: TENURE_DATABASE_URL
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: worker-database-url } }
            # Only if a kind streams.
            - name: TENURE_NATS_URL
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: nats-url, optional: true } }
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe: { httpGet: { path: /livez, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /livez, port: metrics }, timeoutSeconds: 5, failureThreshold: 6 }
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, timeoutSeconds: 5, periodSeconds: 5 }
          resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { memory: 1Gi } }
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenure-worker
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: worker }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: worker }
