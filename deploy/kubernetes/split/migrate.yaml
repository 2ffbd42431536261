# Applies the migrations, and then the grants that came with the same image.
apiVersion: batch/v1
kind: Job
metadata:
  name: tenure-migrate
  labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: migrate }
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: { app.kubernetes.io/name: tenure, app.kubernetes.io/component: migrate }
    spec:
      restartPolicy: Never
      # Otherwise a Service named `tenure` would set TENURE_PORT in every pod.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: { type: RuntimeDefault } }
      containers:
        - name: migrate
          image: tenure
          command: [tenure, migrate]
          envFrom:
            - configMapRef: { name: tenure }
          env:
            - name: TENURE_DATABASE_URL
              valueFrom: { secretKeyRef: { name: tenure-secrets, key: migrator-database-url } }
          resources: { requests: { cpu: 100m, memory: 256Mi }, limits: { memory: 512Mi } }
          securityContext:
            { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
