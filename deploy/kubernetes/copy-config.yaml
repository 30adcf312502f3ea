# The config of copy-job.yaml and copy-cronjob.yaml. docs/deploy.md makes its Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: walmask-copy
data:
  config.toml: |
    [source]
    url = "host=shop dbname=shop user=walmask password='${file:/run/walmask/source-password}'"
    tables = ["public.customers"]

    [masking]
    key = "${file:/run/walmask/key}"

    [state]
    dir = "/var/lib/walmask/state"

    [copy]
    mode = "replace"

    # The state does not outlive a pod, so a `keep` pattern would cover new columns too. Name each one.
    [[rules]]
    tables = ["public.customers"]
    keep = ["id"]
    omit = ["password_hash"]
    mask = [
      { columns = ["name"], with = "full_name" },
      { columns = ["email"], with = "email" },
    ]

    [[sinks]]
    name = "lake"
    type = "file"
    path = "s3://lake/shop"
    format = "parquet"

    [sinks.s3]
    region = "eu-central-1"
    access_key_id = "${file:/run/walmask/s3-key-id}"
    secret_access_key = "${file:/run/walmask/s3-secret}"
