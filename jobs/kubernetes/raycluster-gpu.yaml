# Apply this in place of raycluster.yaml, which has the steps. It also needs NVIDIA's device plugin, and the GPU image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: matchbench
data:
  # The CronJob reads this, and then stops rather than run on a CPU.
  device: gpu
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: matchbench
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    # The head trains nothing, so it needs no GPU and keeps the smaller image.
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
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
          containers:
            - name: ray-worker
              image: matchbench:0.1.0-gpu
              env: *token
              # Each run of a match loads the CUDA libraries and has a context of its own.
              resources:
                requests: { cpu: "4", memory: 32Gi, nvidia.com/gpu: "1" }
                limits: { cpu: "4", memory: 32Gi, nvidia.com/gpu: "1" }
