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

  # Gateways report `rota_problems`, which a dead processor could not.
  - job_name: rota-gateway
    scheme: https
    # The scrape carries no secret, and the cluster's own authority is not in this container.
    tls_config: {insecure_skip_verify: true}
    dns_sd_configs:
      - names: [gateway]
        type: A
        port: 8642
        refresh_interval: 15s
      - names: [second-gateway]  # only in compose.ha.yaml
        type: A
        port: 8645
        refresh_interval: 15s
