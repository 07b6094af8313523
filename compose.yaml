# Two replicas on PostgreSQL, behind a load balancer. docs/containers.md explains it.
name: farebox

x-replica: &replica
  build: .
  command: [serve, --data, /var/lib/farebox, --listen, "0.0.0.0:8402", --config, /etc/farebox.toml]
  configs:
    - { source: farebox, target: /etc/farebox.toml }
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  restart: unless-stopped
  # Long enough to finish the requests that have been paid for.
  stop_grace_period: 70s
  ulimits:
    nofile: 32768

services:
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: farebox
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    healthcheck:
      # By TCP, because the image's set-up first runs a server that has only a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, farebox]
      interval: 2s
      start_period: 60s
    restart: unless-stopped
    volumes:
      - database:/var/lib/postgresql/data

  one:
    <<: *replica
    depends_on:
      database: { condition: service_healthy }
    volumes:
      - one:/var/lib/farebox

  two:
    <<: *replica
    # The first replica to start writes `admin.key`, and this makes that always `one`.
    depends_on:
      one: { condition: service_healthy }
    volumes:
      - two:/var/lib/farebox

  balancer:
    image: caddy:2
    configs:
      - { source: balancer, target: /etc/caddy/Caddyfile }
    depends_on:
      two: { condition: service_healthy }
    networks:
      default: { ipv4_address: 172.28.84.2 }
    ports:
      - 127.0.0.1:8402:8402
    restart: unless-stopped
    volumes:
      - balancer:/data

configs:
  farebox:
    content: |
      beta = ["x402"]
      public_url = "${FAREBOX_PUBLIC_URL:-http://127.0.0.1:8402}"
      database = "postgres://farebox@database/farebox?sslmode=disable"
      trusted_proxies = ["172.28.84.2"]
  balancer:
    content: |
      :8402 {
        reverse_proxy one:8402 two:8402 {
          health_uri /readyz
          health_interval 1s
          lb_try_duration 5s
        }
      }

networks:
  default:
    ipam:
      config:
        # The balancer's address is outside the range that the others are given.
        - { subnet: 172.28.84.0/24, ip_range: 172.28.84.128/25 }

volumes:
  balancer:
  database:
  one:
  two:
