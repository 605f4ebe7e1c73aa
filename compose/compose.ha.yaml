# Highly available: three brokers, two processors, two gateways with shared blobs, and a node.
# Any one of the servers can be lost. To survive the loss of a machine, run the same commands on three.
#   docker compose -f compose/compose.ha.yaml up --detach
#   docker compose -f compose/compose.ha.yaml exec gateway1 rota status
x-role: &role
  image: rota
  init: true
  restart: unless-stopped  # a server gives up, and is started again, until a majority of brokers is there
  stop_grace_period: 1m
  environment:
    ROTA_HOME: /etc/rota
  depends_on:
    provision: {condition: service_completed_successfully}

x-processor: &processor
  <<: *role
  command: [processor, --metrics-listen, 0.0.0.0, --metrics-port, "8643"]
  volumes: ["settings:/etc/rota:ro"]
  networks:
    default: {aliases: [processor]}

services:
  provision:
    build: {context: .., dockerfile: compose/Dockerfile}
    image: rota
    command:
      - provision
      - --brokers=broker1:9092,broker2:9092,broker3:9092
      - --gateways=gateway1:8642,gateway2:8645
      - --blobs=/var/lib/rota-blobs
    environment:
      ROTA_HOME: /etc/rota
    volumes: ["settings:/etc/rota"]

  broker1:
    <<: *role
    command: [broker, "1", --broker-dir, /var/lib/rota]
    volumes: ["settings:/etc/rota:ro", "broker1:/var/lib/rota"]
  broker2:
    <<: *role
    command: [broker, "2", --broker-dir, /var/lib/rota]
    volumes: ["settings:/etc/rota:ro", "broker2:/var/lib/rota"]
  broker3:
    <<: *role
    command: [broker, "3", --broker-dir, /var/lib/rota]
    volumes: ["settings:/etc/rota:ro", "broker3:/var/lib/rota"]

  processor1: *processor
  processor2: *processor

  gateway1:
    <<: *role
    command: [gateway, --listen, 0.0.0.0, --port, "8642", --gateway-dir, /var/lib/rota]
    environment: &gateway-environment
      ROTA_HOME: /etc/rota
      ROTA_CHANNEL: ${ROTA_CHANNEL:-}
      ROTA_PUBLIC_URL: ${ROTA_PUBLIC_URL:-https://localhost:8642}
    ports: ["8642:8642"]
    volumes: ["settings:/etc/rota:ro", "gateway1:/var/lib/rota", "blobs:/var/lib/rota-blobs"]
    networks:
      default: {aliases: [gateway]}
  gateway2:
    <<: *role
    command: [gateway, --listen, 0.0.0.0, --port, "8645", --gateway-dir, /var/lib/rota]
    environment: *gateway-environment
    ports: ["8645:8645"]
    volumes: ["settings:/etc/rota:ro", "gateway2:/var/lib/rota", "blobs:/var/lib/rota-blobs"]
    networks:
      default: {aliases: [second-gateway]}

  # Jobs must not see the servers' secrets, so the node gets only a join token.
  invite:
    <<: *role
    restart: on-failure
    entrypoint: [sh, -c, 'token=$$(rota join-token) && echo "$$token" > /var/lib/rota/join-token']
    volumes: ["settings:/etc/rota:ro", "node:/var/lib/rota"]
  rota:
    <<: *role
    entrypoint: [sh, -c, 'ROTA_JOIN=$$(cat /var/lib/rota/join-token) exec rota agent --name main']
    environment:
      ROTA_HOME: /var/lib/rota
    volumes: ["node:/var/lib/rota"]
    depends_on: [invite]

  prometheus:
    extends: {file: monitoring.yaml, service: prometheus}
  grafana:
    extends: {file: monitoring.yaml, service: grafana}

volumes:
  settings:
  blobs:
  broker1:
  broker2:
  broker3:
  gateway1:
  gateway2:
  node:
  prometheus:
  grafana:
