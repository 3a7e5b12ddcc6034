#!/usr/bin/env bash
# Makes this overlay's secrets, at random, in kubectl's present cluster. It replaces none.
set -euo pipefail

random() { openssl rand -hex 24; }

# The values go by standard input, where no list of processes shows them.
secret() {
  printf '%s\n' "${@:2}" |
    kubectl --namespace simyard create secret generic "$1" --from-env-file /dev/stdin
}

postgres=$(random) rabbitmq=$(random)
secret simyard-token "SIMYARD_TOKEN=$(random)"
secret simyard-s3 "AWS_ACCESS_KEY_ID=$(random)" "AWS_SECRET_ACCESS_KEY=$(random)"
secret simyard-postgres "POSTGRES_PASSWORD=$postgres"
secret simyard-rabbitmq "RABBITMQ_DEFAULT_PASS=$rabbitmq"
secret simyard-backing \
  "SIMYARD_DATABASE_URL=postgresql://simyard:$postgres@postgres:5432/simyard" \
  "SIMYARD_BROKER_URL=amqp://simyard:$rabbitmq@rabbitmq:5672"
