apiVersion: 1
providers:
  - name: walmask
    type: file
    options: { path: /etc/grafana/walmask }
