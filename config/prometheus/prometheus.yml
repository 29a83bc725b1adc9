global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: nextbar
    authorization:
      credentials_file: /token/value
    static_configs:
      - targets: ["nextbar:8000"]
