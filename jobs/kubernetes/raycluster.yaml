# Needs the KubeRay operator, and the Secret matchbench-ray: see docs/schedules.md.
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
