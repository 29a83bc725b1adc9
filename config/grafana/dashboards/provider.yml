apiVersion: 1
providers:
  - name: nextbar
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
