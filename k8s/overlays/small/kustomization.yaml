# A few nodes and nothing outside them: one PostgreSQL, RabbitMQ and S3 server, each on a volume.
# secrets.sh makes its secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: simyard

resources:
  - ../../base
  - postgres.yaml
  - rabbitmq.yaml
  - s3.yaml
  - network.yaml

configMapGenerator:
  - name: simyard-store
    behavior: merge
    literals:
      - AWS_ENDPOINT_URL=http://s3:8333
