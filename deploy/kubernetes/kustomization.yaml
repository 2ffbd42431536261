# `tenure serve`, beside a PostgreSQL that you already run. docs/deploying.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [settings.yaml, serve.yaml]
images:
  # Your image, with your config in it.
  - { name: tenure, newName: registry.example.com/tenure, newTag: "1" }
