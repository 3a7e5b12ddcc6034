# Two nodes of two GPUs. Set your recipe and output directory, apply the overlay, and start it with:
#   kubectl --namespace simyard create job trainer --from=cronjob/trainer
# The CronJob only stores the template. A Job's own is immutable, and would refuse every later edit.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: trainer
spec:
  suspend: true # always, so the schedule is never used
  schedule: "@yearly"
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 2
      parallelism: 2
      backoffLimit: 12
      template:
        metadata:
          labels: { app: trainer }
        spec:
          subdomain: trainer
          restartPolicy: OnFailure # every node starts again, and the run goes on from its checkpoint
          terminationGracePeriodSeconds: 120
          tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
          containers:
            - name: trainer
              image: simyard/learner:0.1.0
              command:
                - torchrun
                - --nnodes=2
                - --nproc-per-node=2
                - --node-rank=$(NODE)
                - --master-addr=trainer-0.trainer
                - --master-port=29500
                - --module
                - simyard
              args:
                - train
                - bicnet
                - --out=$(STORE)/bicnet-on-4-gpus
                - --address=tls://env-server:50051
                - --evaluator=tls://evaluator:50053
                - --set=num_envs=8192
                - --set=ppo.minibatch=16384
              env:
                - { name: SIMYARD_TLS_CA, value: /tls/ca.crt }
                - name: NODE
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
              envFrom:
                - configMapRef: { name: simyard-store }
                - secretRef: { name: simyard-token }
                - secretRef: { name: simyard-s3 }
              resources:
                requests: { cpu: "4", memory: 8Gi }
                limits: { memory: 16Gi, nvidia.com/gpu: 2 }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: tmp, mountPath: /tmp }
                - { name: shm, mountPath: /dev/shm }
                - { name: tls, mountPath: /tls, readOnly: true }
          volumes:
            - { name: tmp, emptyDir: { sizeLimit: 256Mi } }
            - { name: shm, emptyDir: { medium: Memory, sizeLimit: 1Gi } }
            - name: tls
              secret: { secretName: simyard-tls, items: [{ key: ca.crt, path: ca.crt }] }
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: trainer }
---
# Ranks talk on ports of their own choosing, with no token and no TLS, so nothing else may join in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ranks
spec:
  podSelector:
    matchLabels: { app: trainer }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: trainer }
  egress:
    - to:
        - podSelector:
            matchLabels: { app: trainer }
