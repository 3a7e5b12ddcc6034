# A job database has one evaluator. Its workers go on while it is replaced.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: evaluator
  labels: { simyard/pod: service }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: evaluator }
  template:
    metadata:
      labels: { app: evaluator }
    spec:
      containers:
        - name: evaluator
          image: simyard/evaluator:0.1.0
          args:
            - evaluator
            - --store=$(STORE)
            - --workers=0
            - --listen=0.0.0.0:50053
            - --metrics-port=9090
          envFrom:
            - configMapRef: { name: simyard-store }
            - secretRef: { name: simyard-token }
            - secretRef: { name: simyard-s3 }
            - secretRef: { name: simyard-backing }
          ports:
            - { name: grpc, containerPort: 50053 }
            - { name: metrics, containerPort: 9090 }
          startupProbe: { grpc: { port: 50053 }, periodSeconds: 2, failureThreshold: 90 }
          readinessProbe: { grpc: { port: 50053 }, periodSeconds: 5, timeoutSeconds: 3 }
          livenessProbe: { grpc: { port: 50053 }, timeoutSeconds: 5, failureThreshold: 6 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1536Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: evaluator
spec:
  selector: { app: evaluator }
  ports:
    - { name: grpc, port: 50053, targetPort: grpc }
    - { name: metrics, port: 9090, targetPort: metrics }
