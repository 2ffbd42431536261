# The split form on one host: each process with its own database role, and NATS for kinds that stream.
# There are no default secrets:
#   sh deploy/compose/make-secrets.sh
#   docker compose --file deploy/compose.split.yaml up --build --detach

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-tenure: &tenure
  <<: *confined
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  read_only: true

x-service: &service
  <<: *tenure
  restart: unless-stopped
  # A process drains for up to 20 s, and a worker then needs up to 5 s to give its runs back.
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:9464/readyz').then((answer) => process.exit(answer.ok ? 0 : 1))"]
    interval: 10s
    timeout: 5s
    start_period: 30s
  depends_on:
    migrate: { condition: service_completed_successfully }
    nats: { condition: service_healthy }

services:
  postgres:
    <<: *confined
    image: postgres:17-bookworm
    user: postgres
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_DB: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/compose/make-secrets.sh}
      MIGRATOR_PASSWORD: ${MIGRATOR_PASSWORD:?}
      SCHEDULER_PASSWORD: ${SCHEDULER_PASSWORD:?}
      WORKER_PASSWORD: ${WORKER_PASSWORD:?}
      LIFECYCLE_PASSWORD: ${LIFECYCLE_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./compose/workspaces.sql:/docker-entrypoint-initdb.d/1-workspaces.sql:ro
      - ./compose/split.sql:/docker-entrypoint-initdb.d/2-roles.sql:ro
      - ./roles.sql:/roles.sql:ro
    healthcheck:
      # Over TCP, where the server does not listen until those files have run.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  nats:
    <<: *confined
    image: nats:2-alpine
    user: "65534:65534"
    restart: unless-stopped
    read_only: true
    command: [nats-server, --config, /etc/nats/tenure.conf]
    environment:
      # NATS parses a variable's value, and would take one that starts with a digit for a number.
      QUOTED_PASSWORD: '"${NATS_PASSWORD:?}"'
    volumes:
      - nats:/tmp
      - ./compose/nats.conf:/etc/nats/tenure.conf:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 30

  migrate:
    <<: *tenure
    command: [migrate]
    environment:
      TENURE_DATABASE_URL: postgres://tenure_migrator:${MIGRATOR_PASSWORD:?}@postgres/app
    depends_on:
      postgres: { condition: service_healthy }

  scheduler:
    <<: *service
    command: [scheduler]
    ports: ["127.0.0.1:7420:7420"]
    environment:
      TENURE_DATABASE_URL: postgres://tenure_scheduler:${SCHEDULER_PASSWORD:?}@postgres/app
      TENURE_NATS_URL: nats://tenure:${NATS_PASSWORD:?}@nats:4222
      TENURE_JWT_SECRET: ${TENURE_JWT_SECRET:?}
      TENURE_METRICS_PORT: "9464"

  worker:
    <<: *service
    command: [worker]
    environment:
      TENURE_DATABASE_URL: postgres://tenure_worker:${WORKER_PASSWORD:?}@postgres/app
      TENURE_NATS_URL: nats://tenure:${NATS_PASSWORD:?}@nats:4222
      TENURE_METRICS_PORT: "9464"

  lifecycle:
    <<: *service
    command: [lifecycle]
    ports: ["127.0.0.1:7421:7421"]
    environment:
      TENURE_DATABASE_URL: postgres://tenure_lifecycle:${LIFECYCLE_PASSWORD:?}@postgres/app
      TENURE_JWT_SECRET: ${TENURE_JWT_SECRET:?}
      TENURE_STAGING_URL: file:///var/lib/tenure
      TENURE_STAGING_BUCKET: exports
      TENURE_METRICS_PORT: "9464"
    volumes:
      - exports:/var/lib/tenure
    depends_on:
      migrate: { condition: service_completed_successfully }

volumes:
  postgres:
  nats:
  exports:
