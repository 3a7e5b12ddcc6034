apiVersion: apps/v1
kind: Deployment
metadata:
  name: env-server
  labels: { simyard/pod: service }
spec:
  selector:
    matchLabels: { app: env-server }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  template:
    metadata:
      labels: { app: env-server }
    spec:
      terminationGracePeriodSeconds: 35
      containers:
        - name: env-server
          image: simyard/env-server:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --metrics-port=9090
            - --set=max_memory_mb=1024
            - --set=drain_seconds=20
            # A Service balances connections, and a pool keeps one. This has pools make new ones.
            - --set=spread_seconds=60
          envFrom:
            - secretRef: { name: simyard-token }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9090 }
          startupProbe: { grpc: { port: 50051 }, periodSeconds: 2, failureThreshold: 90 }
          readinessProbe: { grpc: { port: 50051 }, periodSeconds: 5, timeoutSeconds: 3 }
          livenessProbe: { grpc: { port: 50051 }, timeoutSeconds: 5, failureThreshold: 6 }
          lifecycle:
            preStop: { sleep: { seconds: 5 } } # until the Service sends it no more connections
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1536Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: env-server
spec:
  selector: { app: env-server }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
---
# For Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: env-server-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: env-server }
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: env-server
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: env-server }
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: env-server
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: env-server }
