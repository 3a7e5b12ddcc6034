# prometheus --config.file=monitoring/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# The ports that `simyard up --metrics-port 9051` takes. Add a target for each further service.
scrape_configs:
  - job_name: simyard-env-server
    static_configs:
      - targets: ["127.0.0.1:9051"]
  - job_name: simyard-learner
    static_configs:
      - targets: ["127.0.0.1:9052"]
  - job_name: simyard-evaluator
    static_configs:
      - targets: ["127.0.0.1:9053"]
