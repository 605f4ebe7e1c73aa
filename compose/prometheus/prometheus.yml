global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# Scrape every processor: the leader reports the state, and each reports its share of the readings.
scrape_configs:
  - job_name: rota-processor
    dns_sd_configs:
      - names: [processor]
        type: A
        port: 8643
        refresh_interval: 15s
