# The split form: a Deployment and a database role for each process. docs/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [settings.yaml, migrate.yaml, scheduler.yaml, worker.yaml, lifecycle.yaml]
images:
  # Your image, with your config in it.
  - { name: tenure, newName: registry.example.com/tenure, newTag: "1" }
