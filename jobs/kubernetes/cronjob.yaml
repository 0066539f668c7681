apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: matchbench-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: matchbench-nightly
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 7200
      # A retry finishes the interrupted result. After a failed gate or bad input there is nothing to retry.
      backoffLimit: 2
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { containerName: matchbench, operator: In, values: [1, 2] }
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          automountServiceAccountToken: false
          securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
          containers:
            - name: matchbench
              image: matchbench:0.1.0
              command: [bash, jobs/kubernetes/join.sh]
              args:
                - matchbench-head-svc:6379
                - jobs/nightly.toml
                - --root=/results/nightly
                - --fail-on=failed,nonfinite,differs
              env:
                - name: RAY_AUTH_MODE
                  value: token
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: { name: matchbench-ray, key: auth_token }
                # raycluster-gpu.yaml sets this to gpu.
                - name: MATCHBENCH_DEVICE
                  valueFrom:
                    configMapKeyRef: { name: matchbench, key: device, optional: true }
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { memory: 4Gi }
              volumeMounts:
                - { name: results, mountPath: /results }
                - { name: shared-memory, mountPath: /dev/shm }
          volumes:
            - name: results
              persistentVolumeClaim: { claimName: matchbench-results }
            - name: shared-memory
              emptyDir: { medium: Memory, sizeLimit: 512Mi }
