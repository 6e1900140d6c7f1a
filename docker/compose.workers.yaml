# Adds PostgreSQL and workers to compose.yaml. See docs/deploy.md.
# Under a name of its own it has its own volumes, since a data folder belongs to one database.
name: pulmonode-workers

x-with-database: &with-database
  environment:
    DATABASE_PASSWORD: ${DATABASE_PASSWORD:?put one in docker/.env, as docs/deploy.md shows}
  volumes:
    - ./workers/pulmonode.yaml:/var/lib/pulmonode/pulmonode.yaml:ro

services:
  node: *with-database

  worker:
    <<: *with-database
    extends: {file: compose.yaml, service: node}
    build: !reset null
    pull_policy: never
    ports: !reset []
    # The node comes first, to fill the new volume.
    depends_on: [node]
    command: [worker]
    healthcheck: {test: [CMD, pulmonode, worker, --check]}
    scale: 2

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging: {driver: local}
    environment:
      POSTGRES_USER: pulmonode
      POSTGRES_DB: pulmonode
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data

volumes:
  postgres:
