# TLS, more replicas, and a PostgreSQL, RabbitMQ and S3 that you run elsewhere.
# It also refers to the secret simyard-tls, with tls.crt, tls.key and ca.crt.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: simyard

resources:
  - ../../base

replicas:
  - { name: learner, count: 4 }

patches:
  - path: tls.yaml
    target: { labelSelector: simyard/pod=service }
  - target: { kind: StatefulSet, name: learner }
    patch: |-
      - { op: replace, path: /spec/template/spec/containers/0/args/2, value: "--address=tls://env-server:50051" }
      - { op: replace, path: /spec/template/spec/containers/0/args/3, value: "--evaluator=tls://evaluator:50053" }
  - target: { kind: Deployment, name: env-server }
    patch: |-
      - op: add
        path: /spec/template/spec/topologySpreadConstraints
        value:
          - maxSkew: 1
            topologyKey: kubernetes.io/hostname
            whenUnsatisfiable: ScheduleAnyway
            labelSelector:
              matchLabels: { app: env-server }
  - target: { kind: HorizontalPodAutoscaler }
    patch: |-
      - { op: replace, path: /spec/minReplicas, value: 2 }
      - { op: replace, path: /spec/maxReplicas, value: 32 }
