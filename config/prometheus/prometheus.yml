global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: nextbar
    authorization:
      credentials_file: /token/value
    static_configs:
      - targets: ["nextbar:8000"]
