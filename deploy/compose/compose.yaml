# A Postgres with one table, walmask, Prometheus and Grafana. docs/deploy.md says how to start it.
name: walmask

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${PASSWORD:?set PASSWORD in .env}
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that runs shop.sql listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  walmask:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    image: walmask
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      SOURCE_URL: postgres://postgres@postgres/shop
      PGPASSWORD: ${PASSWORD:?set PASSWORD in .env}
      WALMASK_KEY: ${WALMASK_KEY:?set WALMASK_KEY in .env}
    volumes:
      - ./config.toml:/etc/walmask/config.toml:ro
      - walmask:/var/lib/walmask
    ports: ["127.0.0.1:9187:9187"]
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    # A core dump would hold raw rows and the key.
    ulimits: { core: 0 }

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes: ["../prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${PASSWORD:?set PASSWORD in .env}
    volumes:
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/walmask.yml:ro
      - ../grafana/provider.yml:/etc/grafana/provisioning/dashboards/walmask.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/walmask/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  walmask:
