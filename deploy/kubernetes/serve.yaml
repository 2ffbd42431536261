apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenure-serve
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
spec:
  replicas: 2
  strategy: { rollingUpdate: { maxUnavailable: 0 } }
  selector:
    matchLabels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # Otherwise a Service named `tenure` would set TENURE_PORT in every pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      # Five seconds for the Service to stop sending calls, up to 20 for calls and handlers, and 5 to give runs back.
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
      containers:
        - name: serve
          image: tenure
          command: [tenure, serve, --migrate]
          envFrom:
            - configMapRef: { name: tenure }
          env:
            - name: TENURE_DATABASE_URL
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: database-url } }
            # Only if a table has row security.
            - name: TENURE_LIFECYCLE_DATABASE_URL
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: lifecycle-database-url, optional: true } }
            # Only if a kind streams.
            - name: TENURE_NATS_URL
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: nats-url, optional: true } }
            - name: TENURE_JWT_SECRET
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: jwt-secret } }
          ports:
            - { name: rpc, containerPort: 7420 }
            - { name: metrics, containerPort: 9464 }
          startupProbe: { httpGet: { path: /livez, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /livez, port: metrics }, timeoutSeconds: 5, failureThreshold: 6 }
          # Calls are served while NATS is down, so only the database takes a pod out of the Service.
          readinessProbe: { httpGet: { path: /readyz/database, port: metrics }, timeoutSeconds: 5, periodSeconds: 5 }
          lifecycle: { preStop: { exec: { command: [sleep, "5"] } } }
          resources: { requests: { cpu: 100m, memory: 384Mi }, limits: { memory: 1Gi } }
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
---
apiVersion: v1
kind: Service
metadata:
  name: tenure-serve
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
spec:
  selector: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
  ports:
    - { name: rpc, port: 7420, targetPort: rpc }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenure-serve
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: serve }
