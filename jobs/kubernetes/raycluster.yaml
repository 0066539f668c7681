# Needs the KubeRay operator. Build the image as the Dockerfile says, push it, and put its name in both manifests. Then:
#   openssl rand -hex 32 | tr -d '\n' | kubectl create secret generic matchbench-ray --from-file=auth_token=/dev/stdin
#   kubectl apply -f jobs/kubernetes/raycluster.yaml -f jobs/kubernetes/cronjob.yaml
# For GPUs, apply raycluster-gpu.yaml in place of this file. The images are for x86-64, without Horovod.
#
# The cluster stays up between jobs. The CronJob's pod joins it as a node with no cores, and writes to the volume
# matchbench-results. A pod that exits with 1 or 2 fails the Job. Any other failure is retried, which resumes the result.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: matchbench
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    # Nothing is timed beside the head's daemons.
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        automountServiceAccountToken: false
        containers:
          - name: ray-head
            image: matchbench:0.1.0
            env: &token
              - name: RAY_AUTH_MODE
                value: token
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: { name: matchbench-ray, key: auth_token }
            ports:
              - { name: gcs-server, containerPort: 6379 }
              - { name: dashboard, containerPort: 8265 }
            resources:
              requests: { cpu: "1", memory: 4Gi }
              limits: { cpu: "1", memory: 4Gi }
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: ray-worker
              image: matchbench:0.1.0
              env: *token
              # Whole cores, with requests equal to limits: the static CPU manager then gives the pod its own.
              resources:
                requests: { cpu: "2", memory: 8Gi }
                limits: { cpu: "2", memory: 8Gi }
