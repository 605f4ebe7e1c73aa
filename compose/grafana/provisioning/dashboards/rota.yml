apiVersion: 1
providers:
  - name: Rota
    type: file
    options:
      path: /var/lib/grafana/dashboards
