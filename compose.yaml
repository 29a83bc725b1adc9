# docker compose up --build
#
# NEXTBAR_COMMAND=demo needs no market connection; NEXTBAR_WATCHLIST names a file in config/.
name: nextbar

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    secrets: { condition: service_completed_successfully }

services:
  # Makes the token and Grafana's password at the first start. Each has a volume of its own,
  # which only the services that need it can see.
  secrets:
    build: .
    user: "0"
    read_only: true
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        for file in /token/value /password/value; do
          test -s $$file || python -c "import secrets; print(secrets.token_urlsafe(32), end='')" > $$file
        done
        test -z "$$NEXTBAR_TOKEN" || printf %s "$$NEXTBAR_TOKEN" > /token/value
    environment:
      NEXTBAR_TOKEN: ${NEXTBAR_TOKEN:-}
    volumes: ["token:/token", "password:/password"]

  nextbar:
    <<: *confined
    build: .
    command: ${NEXTBAR_COMMAND:-serve}
    environment:
      NEXTBAR_CONFIG: /config/${NEXTBAR_WATCHLIST:-watchlist.toml}
      NEXTBAR_TOKEN_FILE: /token/value
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data", "token:/token:ro", "./config:/config:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["prometheus:/prometheus", "token:/token:ro", "./config/prometheus:/etc/prometheus:ro"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /password/value
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/nextbar.json
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes:
      - grafana:/var/lib/grafana
      - password:/password:ro
      - ./config/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./config/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro

volumes:
  data:
  grafana:
  password:
  prometheus:
  token:
