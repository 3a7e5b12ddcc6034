# What every service's and worker's pod has, said once: no privileges, and nowhere to write but /tmp.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: { kind: Deployment|StatefulSet, labelSelector: simyard/pod }
    patch: |-
      - { op: add, path: /spec/template/spec/automountServiceAccountToken, value: false }
      - { op: add, path: /spec/template/spec/enableServiceLinks, value: false }
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          seccompProfile: { type: RuntimeDefault }
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: { drop: [ALL] }
      - op: add
        path: /spec/template/spec/volumes
        value: [{ name: tmp, emptyDir: { sizeLimit: 256Mi } }]
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts
        value: [{ name: tmp, mountPath: /tmp }]
