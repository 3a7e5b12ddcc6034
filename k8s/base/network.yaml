# Nothing passes but what is named here. A pod of any namespace becomes a client if both it and its
# namespace have the label simyard/client.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: names-and-metrics
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: 9090 }]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clients
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [env-server, learner, evaluator] }]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions: [{ key: simyard/client, operator: Exists }]
          podSelector:
            matchExpressions: [{ key: simyard/client, operator: Exists }]
      ports: [{ port: 50051, endPort: 50053 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: from-learners
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [env-server, evaluator] }]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{ key: app, operator: In, values: [learner, trainer] }]
      ports: [{ port: 50051 }, { port: 50053 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: learners
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [learner, trainer] }]
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchExpressions: [{ key: app, operator: In, values: [env-server, evaluator] }]
      ports: [{ port: 50051 }, { port: 50053 }]
---
# The next two go by port alone, since these servers may be anywhere. Narrow them with `to`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-the-store
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [learner, trainer, evaluator, worker] }]
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 443 }, { port: 8333 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: to-the-database-and-broker
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [evaluator, worker] }]
  policyTypes: [Egress]
  egress:
    - ports: [{ port: 5432 }, { port: 5671 }, { port: 5672 }]
