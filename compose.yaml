# docker compose up --build
#
# NEXTBAR_COMMAND=demo needs no market connection; NEXTBAR_WATCHLIST names a file in config/.
# NEXTBAR_ALERTS is where alerts go: a webhook's URL, or telegram:BOT_TOKEN@CHAT_ID.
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
    image: prom/prometheus:v3.13.5  # a long-term support release
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["prometheus:/prometheus", "token:/token:ro", "./config/prometheus:/etc/prometheus:ro"]

  # Apart from `secrets`, so that nextbar does not depend on NEXTBAR_ALERTS being valid.
  alertmanager-config:
    <<: *confined
    build: .
    user: "0:65534"  # root owns the volume, and the group is Alertmanager's
    restart: "no"
    depends_on: {}
    network_mode: none
    entrypoint: [python, /config/configure.py, /generated/alertmanager.yml]
    environment: &alerts
      NEXTBAR_ALERTS: ${NEXTBAR_ALERTS:-}
    volumes: ["alertmanager-config:/generated", "./config/alertmanager:/config:ro"]

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.35.1
    user: "65534:65534"
    depends_on:
      alertmanager-config: { condition: service_completed_successfully }
    command:
      - --config.file=/generated/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    environment: *alerts  # not read, but `up` then replaces the container when the setting changes
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["alertmanager:/alertmanager", "alertmanager-config:/generated:ro"]

  grafana:
    <<: *confined
    image: grafana/grafana:13.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /password/value
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/nextbar.json
      # Or it updates its Prometheus plugin at the start, and loses it on a read-only file system.
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes:
      - grafana:/var/lib/grafana
      - password:/password:ro
      - ./config/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./config/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro

volumes:
  alertmanager:
  alertmanager-config:
  data:
  grafana:
  password:
  prometheus:
  token:
