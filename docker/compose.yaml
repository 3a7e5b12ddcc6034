# The whole stack on one machine. docs/guides/deployment.md shows how to create its four secrets.
name: simyard

x-service: &service
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  healthcheck:
    test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9090))"]
    interval: 5s
    start_period: 1m

x-token: &token
  SIMYARD_TOKEN: ${SIMYARD_TOKEN:?set it to a secret}

x-backing: &backing
  SIMYARD_DATABASE_URL: postgresql://simyard:${POSTGRES_PASSWORD:?set it to a secret}@postgres:5432/simyard
  SIMYARD_BROKER_URL: amqp://simyard:${RABBITMQ_PASSWORD:?set it to a secret}@rabbitmq:5672

services:
  env-server:
    <<: *service
    build: { context: .., dockerfile: docker/Dockerfile, target: env-server }
    command: [serve, "--listen=0.0.0.0:50051", --metrics-port=9090]
    environment: *token
    ports: ["127.0.0.1:50051:50051"]
    stop_grace_period: 30s

  learner:
    <<: *service
    build: { context: .., dockerfile: docker/Dockerfile, target: learner }
    command:
      - learner
      - --store=/runs
      - --name=compose
      - --address=env-server:50051
      - --evaluator=evaluator:50053
      - --listen=0.0.0.0:50052
      - --metrics-port=9090
    environment: *token
    volumes: ["runs:/runs"]
    ports: ["127.0.0.1:50052:50052"]
    stop_grace_period: 2m
    depends_on:
      env-server: { condition: service_healthy }
      evaluator: { condition: service_healthy }

  evaluator:
    <<: *service
    build: { context: .., dockerfile: docker/Dockerfile, target: evaluator }
    command: [evaluator, --store=/runs, --workers=0, "--listen=0.0.0.0:50053", --metrics-port=9090]
    environment:
      <<: [*token, *backing]
    volumes: ["runs:/runs"]
    ports: ["127.0.0.1:50053:50053"]
    depends_on:
      postgres: { condition: service_healthy }
      rabbitmq: { condition: service_healthy }

  # docker compose up --scale worker=4
  worker:
    <<: *service
    build: { context: .., dockerfile: docker/Dockerfile, target: evaluator }
    command: [worker, --store=/runs, "--metrics=0.0.0.0:9090"]
    environment: *backing
    volumes: ["runs:/runs"]
    depends_on:
      evaluator: { condition: service_healthy }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: simyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a secret}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=simyard]
      interval: 5s
      start_period: 1m

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    hostname: rabbitmq # its data is kept under this name
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: simyard
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it to a secret}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672"]
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_connectivity]
      interval: 10s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring:/etc/monitoring:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a secret}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/simyard.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/simyard.yml:ro
      - ../monitoring/dashboard.json:/etc/dashboards/simyard.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  runs:
  postgres:
  rabbitmq:
  prometheus:
  grafana:
