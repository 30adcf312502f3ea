# The Job of copy-job.yaml, every night. It reads copy-config.yaml.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: walmask-copy
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  # Two copies must not write to one sink at once.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      completionMode: Indexed
      # The leader and four shards. With another number, change SHARDS too.
      completions: 5
      parallelism: 5
      backoffLimitPerIndex: 3
      maxFailedIndexes: 0
      # Only the leader commits, so it decides.
      successPolicy:
        rules:
          - succeededIndexes: "0"
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { operator: In, values: [2] }
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: { fsGroup: 10001 }
          containers:
            - name: walmask
              image: walmask:0.1.0
              command: [/bin/sh, -c]
              # A shard is tried again. A new leader would have a new snapshot, so its failure ends the Job.
              args:
                - |
                  role="--shard=$JOB_COMPLETION_INDEX/$SHARDS" failure=1
                  [ "$JOB_COMPLETION_INDEX" != 0 ] || role="--shards=$SHARDS" failure=2
                  walmask copy --log-format json "$role" &
                  trap 'kill $!; wait $!' TERM
                  wait $! || exit $failure
              env:
                - { name: SHARDS, value: "4" }
              resources:
                requests: { cpu: 500m, memory: 256Mi, ephemeral-storage: 256Mi }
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
              configMap: { name: walmask-copy }
            - name: secrets
              secret: { secretName: walmask-copy, defaultMode: 0440 }
            - { name: walmask, emptyDir: {} }
            - { name: tmp, emptyDir: {} }
