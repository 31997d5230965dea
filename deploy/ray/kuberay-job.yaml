# 100 clients on a cluster that KubeRay makes for the job: kubectl apply -f kuberay-job.yaml
# Set the image, which is built from deploy/Dockerfile with "ray[default]" added. Only the head
# needs the volume, which stores the run directory. A retry resumes the run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: graphward-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: graphward
spec:
  entrypoint: >-
    graphward simulate --ray-address auto --data TRIANGLES --clients 100 --malicious 20
    --defense flame --out /srv/runs/triangles --resume
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray requires a token; KubeRay 1.6 or later generates it
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}  # its cores score the model
      template:
        spec:
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: head
              image: YOUR_REGISTRY/graphward
              resources:
                limits: {cpu: "4", memory: 6Gi}
              volumeMounts:
                - {name: runs, mountPath: /srv/runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: graphward-runs}
    workerGroupSpecs:
      - groupName: clients
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {disable-usage-stats: "true"}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: YOUR_REGISTRY/graphward
                resources:
                  limits: {cpu: "4", memory: 6Gi}
