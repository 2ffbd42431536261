# Tenure and PostgreSQL on one host. There are no default secrets:
#   sh deploy/compose/make-secrets.sh
#   docker compose --file deploy/compose.yaml up --build --detach
# compose.split.yaml has a process and a role for each job, and NATS for kinds that stream.

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  postgres:
    <<: *confined
    image: postgres:17-bookworm
    user: postgres
    shm_size: 256mb
    environment:
      POSTGRES_DB: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/compose/make-secrets.sh}
      SERVE_PASSWORD: ${SERVE_PASSWORD:?an installation with a role for each process goes on with compose.split.yaml}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./compose/workspaces.sql:/docker-entrypoint-initdb.d/1-workspaces.sql:ro
      - ./compose/serve.sql:/docker-entrypoint-initdb.d/2-role.sql:ro
      - ./serve-role.sql:/serve-role.sql:ro
    healthcheck:
      # Over TCP, where the server does not listen until those files have run.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  serve:
    <<: *confined
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve, --migrate]
    init: true
    read_only: true
    ports: ["127.0.0.1:7420:7420"]
    environment:
      TENURE_DATABASE_URL: postgres://tenure_serve:${SERVE_PASSWORD:?}@postgres/app
      TENURE_JWT_SECRET: ${TENURE_JWT_SECRET:?}
      TENURE_STAGING_URL: file:///var/lib/tenure
      TENURE_STAGING_BUCKET: exports
      TENURE_METRICS_PORT: "9464"
    volumes:
      - exports:/var/lib/tenure
    # It drains for up to 20 s, and then needs up to 5 s to give its runs back.
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, node, -e, "fetch('http://127.0.0.1:9464/readyz').then((answer) => process.exit(answer.ok ? 0 : 1))"]
      interval: 10s
      timeout: 5s
      start_period: 30s
    depends_on:
      postgres: { condition: service_healthy }

volumes:
  postgres:
  exports:
