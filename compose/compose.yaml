# One machine: everything that `rota up` starts, in one container, with Prometheus and Grafana.
#   docker compose -f compose/compose.yaml up --detach
#   docker compose -f compose/compose.yaml exec rota rota status
# Jobs run inside the container and end with it. For other machines to join, set ROTA_ADVERTISE to this one's name.
services:
  rota:
    build: {context: .., dockerfile: compose/Dockerfile}
    image: rota
    command: [up]
    environment:
      ROTA_LISTEN: 0.0.0.0
      ROTA_ADVERTISE: ${ROTA_ADVERTISE:-localhost}
      ROTA_PORT: "8642"
      ROTA_BROKER_PORT: "9092"
      ROTA_METRICS_LISTEN: 0.0.0.0
      ROTA_NAME: main
      ROTA_CHANNEL: ${ROTA_CHANNEL:-}
      ROTA_PUBLIC_URL: ${ROTA_PUBLIC_URL:-}
    ports: ["8642:8642", "9092:9092"]
    volumes: ["home:/var/lib/rota"]
    networks:
      default: {aliases: [processor, gateway]}
    init: true
    restart: unless-stopped
    stop_grace_period: 1m

  prometheus:
    extends: {file: monitoring.yaml, service: prometheus}
  grafana:
    extends: {file: monitoring.yaml, service: grafana}

volumes:
  home:
  prometheus:
  grafana:
