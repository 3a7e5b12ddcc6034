apiVersion: 1
providers:
  - name: simyard
    type: file
    options:
      path: /etc/dashboards
