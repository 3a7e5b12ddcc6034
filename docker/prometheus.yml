global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ../monitoring/alerts.yml

scrape_configs:
  - job_name: simyard-env-server
    static_configs:
      - targets: ["env-server:9090"]
  - job_name: simyard-learner
    static_configs:
      - targets: ["learner:9090"]
  - job_name: simyard-evaluator
    static_configs:
      - targets: ["evaluator:9090"]
