# What every cluster runs. It refers to the secrets simyard-token, simyard-backing and simyard-s3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: simyard

resources:
  - namespace.yaml
  - env-server.yaml
  - learner.yaml
  - evaluator.yaml
  - worker.yaml
  - network.yaml

components:
  - ../components/pod

configMapGenerator:
  - name: simyard-store
    literals:
      - STORE=s3://simyard/runs
