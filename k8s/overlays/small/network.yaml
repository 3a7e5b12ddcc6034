apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: servers
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [postgres, rabbitmq, s3] }]
  ingress:
    - from:
        - podSelector: {} # whose own policies say which of the three they may reach
      ports: [{ port: 5432 }, { port: 5672 }, { port: 8333 }]
