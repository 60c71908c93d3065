name: sidefetch

x-sidefetch: &sidefetch
  build: .
  environment:
    AMQP_URL: amqp://sidefetch:${RABBITMQ_PASSWORD:-sidefetch}@rabbitmq
    MEMCACHE_SERVERS: memcached
    SIDEFETCH_SECRET: ${SIDEFETCH_SECRET:?set it to the output of openssl rand -hex 32}
    # Passed on only if set.
    SIDEFETCH_ALLOW_NETWORKS:
    SIDEFETCH_CONFIG:
  # No health checks: each process connects by itself once the servers answer.
  depends_on: [rabbitmq, memcached]
  restart: unless-stopped
  # Running fetches get 25 s after SIGTERM, and Docker would kill them after 10.
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]

services:
  gateway:
    <<: *sidefetch
    command: [sidefetch, gateway]
    ports: ["127.0.0.1:6001:6001"]

  worker:
    <<: *sidefetch
    command: [sidefetch, worker]

  rabbitmq:
    image: rabbitmq:4.2-alpine
    # RabbitMQ keeps its data under its host's name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: sidefetch
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-sidefetch}
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    restart: unless-stopped

  memcached:
    image: memcached:1.6-alpine
    command: [memcached, --memory-limit=256]
    ports: ["127.0.0.1:11211:11211"]
    restart: unless-stopped

volumes:
  rabbitmq:
