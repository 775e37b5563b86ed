# Accepts two nodes of a Kubernetes cluster (1.29 or later), with one pod for each node.
#
#   kubectl create secret generic muster-accept --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f accept-kubernetes.yaml
#   kubectl logs -f -l job-name=muster-accept,batch.kubernetes.io/job-completion-index=0 --tail=-1
#   kubectl get pods -o wide -l job-name=muster-accept    # the node of each pod in the report
#
# Set `image` first. For more nodes, change `completions`, `parallelism` and WORLD_SIZE together.
# The Job completes only on PASS. Each Job's results get a folder in /var/tmp/muster-accept, on the
# node of pod 0.
apiVersion: v1
kind: Service
metadata:
  name: muster-accept
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: muster-accept
---
apiVersion: batch/v1
kind: Job
metadata:
  name: muster-accept
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # No retry; and unlike under backoffLimit, a pod that exits 1 does not end the one that is still
  # writing the results.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 1800
  template:
    spec:
      subdomain: muster-accept
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: muster-accept
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: accept
          # From the Dockerfile. Pull it beforehand: pods wait only 60 s for each other.
          image: muster:local
          command: [muster, accept, -g, "8", --out, "/results/$(JOB_UID)"]
          env:
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: WORLD_SIZE, value: "2"}
            - {name: NCCL_COMM_ID, value: "muster-accept-0.muster-accept:20000"}
            - name: MUSTER_JOB_TOKEN
              valueFrom:
                secretKeyRef: {name: muster-accept, key: token}
          resources:
            limits:
              nvidia.com/gpu: 8
              # Add your device plugin's resource for RDMA NICs, and --expect-nics above. Without
              # it, only the pod's network is tested.
          securityContext:
            capabilities:
              add: [IPC_LOCK]
          volumeMounts:
            - {name: results, mountPath: /results}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: results
          hostPath: {path: /var/tmp/muster-accept, type: DirectoryOrCreate}
        - name: shm
          emptyDir: {medium: Memory}
