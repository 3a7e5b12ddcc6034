# Production with a GPU for each learner, and the template of a job that trains one run on several.
# Build the learner's image with an empty TORCH_INDEX, and tag it 0.1.0-cuda.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: simyard

resources:
  - ../production
  - trainer/trainer.yaml

images:
  - { name: simyard/learner, newTag: 0.1.0-cuda }

patches:
  - target: { kind: StatefulSet, name: learner }
    patch: |-
      - { op: add, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1 }
      - { op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 8Gi }
      - op: add
        path: /spec/template/spec/tolerations
        value: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
