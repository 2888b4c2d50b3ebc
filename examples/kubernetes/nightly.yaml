# Mines the last 90 days every night into a dated directory, and keeps the last 7 results.
# It needs the claim of claim.yaml, and this namespace in the chart's value rbac.submitNamespaces.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nightly
data:
  job.yaml: |
    apiVersion: fimjob.dev/v1alpha1
    kind: FIMJob
    metadata: {name: nightly}
    spec:
      input:
        path: /data/orders.csv
        basketColumns: [order_id]
        itemColumn: product
        where: ["quantity > 0", "date >= today-90d"]
        maxBasketSize: 30
      rules: {minSupport: 1%, minConfidence: 0.5}
      # The CronJob adds the date. A second run on one day replaces that day's result.
      output: {path: /data/nightly, overwrite: true}
      workers: {memory: 512Mi, cpu: 1}
      volumes:
        - {claimName: datasets, mountPath: /data}
      activeDeadlineSeconds: 72000
      ttlSecondsAfterFinished: 604800
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  # The pod waits for its FIMJob, so this keeps FIMJobs from overlapping too.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The FIMJob is named after this Job. A pod that is retried therefore follows it, and starts no second one.
      backoffLimit: 3
      podFailurePolicy:
        rules:
          - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      template:
        spec:
          serviceAccountName: fimjob-submit
          restartPolicy: Never
          containers:
            - name: submit
              image: fimjob:0.4.3
              command: [sh, -ec]
              args:
                - |
                  fimjob submit /job/job.yaml --wait --set metadata.name="$RUN" --set output.path="/data/nightly/$(date +%F)"
                  fimjob prune /data/nightly --keep 7
              env:
                - name: RUN
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {memory: 256Mi}
              volumeMounts:
                - {name: job, mountPath: /job}
                - {name: data, mountPath: /data}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: job, configMap: {name: nightly}}
            - {name: data, persistentVolumeClaim: {claimName: datasets}}
