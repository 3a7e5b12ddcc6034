# One that is stopped hands its shards back, and they count as no attempt.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels: { simyard/pod: worker }
spec:
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels: { app: worker }
    spec:
      containers:
        - name: worker
          image: simyard/evaluator:0.1.0
          args: [worker, --store=$(STORE), --workers=1, "--metrics=0.0.0.0:9090"]
          envFrom:
            - configMapRef: { name: simyard-store }
            - secretRef: { name: simyard-s3 }
            - secretRef: { name: simyard-backing }
          ports:
            - { name: metrics, containerPort: 9090 }
          startupProbe: { httpGet: { port: 9090 }, periodSeconds: 2, failureThreshold: 90 }
          readinessProbe: { httpGet: { port: 9090 }, timeoutSeconds: 3 }
          livenessProbe: { httpGet: { port: 9090 }, timeoutSeconds: 5, failureThreshold: 6 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
---
# The metric comes from Prometheus, through monitoring/adapter.yml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: worker }
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: External
      external:
        metric: { name: simyard_evaluator_queue_depth }
        target: { type: AverageValue, averageValue: "8" } # waiting shards for each worker
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 50%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: worker }
