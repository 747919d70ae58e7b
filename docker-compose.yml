# The example on a worker, against the simulator: `docker compose up --build`, then open http://localhost:5555.
# For real answers, drop the two OPENAI_ lines below and give the worker your own OPENAI_API_KEY.
x-app: &app
  build: .
  environment:
    CELERY_BROKER_URL: redis://redis:6379/0
    OPENAI_BASE_URL: http://simulator:8089/openai/v1
    OPENAI_API_KEY: sim-key
    AIBATCH_POLL_INTERVAL: "2"
    AIBATCH_POLL_MAX_INTERVAL: "8"
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:7
    # It is the batch store as well as the broker, so it writes through and never evicts.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 1s
      retries: 30

  simulator:
    build: .
    command: python -m aibatch_celery.testing.simulator --host 0.0.0.0 --port 8089 --duration 20
    ports: ["127.0.0.1:8089:8089"]

  worker:
    <<: *app
    command: celery -A tickets worker --task-events --concurrency 2 --loglevel INFO
    restart: unless-stopped

  flower:
    <<: *app
    command: celery -A tickets flower --port=5555
    ports: ["127.0.0.1:5555:5555"]

  example:
    <<: *app
    command: python tickets.py

volumes:
  redis:
