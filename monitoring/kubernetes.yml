# For a Prometheus in the namespace "monitoring". It finds the pods of k8s/ by their headless services.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: simyard-env-server
    dns_sd_configs:
      - { names: [env-server-pods.simyard.svc.cluster.local], type: A, port: 9090 }
  - job_name: simyard-learner
    dns_sd_configs:
      - { names: [learner.simyard.svc.cluster.local], type: A, port: 9090 }
  - job_name: simyard-evaluator
    static_configs:
      - targets: ["evaluator.simyard.svc.cluster.local:9090"]
