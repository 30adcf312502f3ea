global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: walmask
    static_configs:
      - targets: ["walmask:9187"]
