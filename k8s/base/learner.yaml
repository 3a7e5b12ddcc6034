# A learner's queue is kept under its host's name, which a StatefulSet preserves.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: learner
  labels: { simyard/pod: service }
spec:
  serviceName: learner
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: learner }
  template:
    metadata:
      labels: { app: learner }
    spec:
      terminationGracePeriodSeconds: 120 # for each run to finish its update and save
      containers:
        - name: learner
          image: simyard/learner:0.1.0
          args:
            - learner
            - --store=$(STORE)
            - --address=env-server:50051
            - --evaluator=evaluator:50053
            - --listen=0.0.0.0:50052
            - --metrics-port=9090
            - --set=max_rollout_mb=1024
            - --set=max_cores=2 # its CPU request; without a limit, it would count the node's cores
          envFrom:
            - configMapRef: { name: simyard-store }
            - secretRef: { name: simyard-token }
            - secretRef: { name: simyard-s3 }
          ports:
            - { name: grpc, containerPort: 50052 }
            - { name: metrics, containerPort: 9090 }
          startupProbe: { grpc: { port: 50052 }, periodSeconds: 2, failureThreshold: 90 }
          readinessProbe: { grpc: { port: 50052 }, periodSeconds: 5, timeoutSeconds: 3 }
          livenessProbe: { grpc: { port: 50052 }, timeoutSeconds: 5, failureThreshold: 6 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 4Gi }
---
# Clients name one learner, as in learner-0.learner:50052.
apiVersion: v1
kind: Service
metadata:
  name: learner
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: learner }
  ports:
    - { name: grpc, port: 50052, targetPort: grpc }
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: learner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: learner }
