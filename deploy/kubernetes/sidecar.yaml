# walmask in Postgres's own pod, so that raw changes never cross the network. docs/deploy.md makes its Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: walmask
data:
  config.toml: |
    [source]
    url = "host=127.0.0.1 dbname=shop user=walmask password='${file:/run/walmask/source-password}'"

    [masking]
    key = "${file:/run/walmask/key}"

    [state]
    dir = "/var/lib/walmask/state"

    [http]
    listen = "0.0.0.0:9187"

    [[rules]]
    tables = ["public.customers"]
    keep = ["id"]
    omit = ["password_hash"]
    mask = [
      { columns = ["name"], with = "full_name" },
      { columns = ["email"], with = "email" },
    ]

    [[sinks]]
    name = "bus"
    type = "kafka"
    brokers = "kafka:9092"
    topic = "shop.{schema}.{table}"
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  clusterIP: None
  # A container that has exited makes its whole pod unready. walmask must not take Postgres off the network.
  publishNotReadyAddresses: true
  selector: { app: shop }
  ports:
    - { name: postgres, port: 5432 }
    - { name: walmask, port: 9187 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shop
spec:
  serviceName: shop
  replicas: 1
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      automountServiceAccountToken: false
      # The group lets walmask read its Secret and write its volume. It is that of the Postgres image.
      securityContext: { fsGroup: 999, fsGroupChangePolicy: OnRootMismatch }
      containers:
        - name: postgres
          image: postgres:17
          args: [-c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
          env:
            - { name: POSTGRES_DB, value: shop }
            - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: { name: shop, key: admin-password }
          ports:
            - { name: postgres, containerPort: 5432 }
          volumeMounts:
            - { name: postgres, mountPath: /var/lib/postgresql/data }
        - name: walmask
          image: walmask:0.1.0
          args: [run, --log-format, json]
          ports:
            - { name: walmask, containerPort: 9187 }
          # No probe on /readyz: walmask retries by itself, and a sink's outage is not the pod's.
          livenessProbe:
            httpGet: { path: /healthz, port: walmask }
            failureThreshold: 6
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/walmask, readOnly: true }
            - { name: secrets, mountPath: /run/walmask, readOnly: true }
            - { name: walmask, mountPath: /var/lib/walmask }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: walmask }
        - name: secrets
          secret: { secretName: walmask, defaultMode: 0440 }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: postgres }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
    - metadata: { name: walmask }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
