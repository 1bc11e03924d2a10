# The init container measures on the pod's own node, unless an identical one has. The service never measures.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ort-cache}
spec:
  # Pods share no decisions on a volume whose every folder is 0777, as on SMB. Give its storage class the
  # mountOptions uid=1000, dir_mode=0755 and file_mode=0644.
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 12Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed}
spec:
  replicas: 3
  selector: {matchLabels: {app: embed}}
  template:
    metadata: {labels: {app: embed}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      initContainers:
        - name: tune
          image: registry.example/embed:1  # examples/service, with the model under /models
          command:  # the service's own session, on a request like its users'
            [python, -c, "import app; app.embed(['A sentence like those that users send.']); app.session.tune()"]
          env:
            - &model {name: MODEL, value: /models/model.onnx}
            - &tokenizer {name: TOKENIZER, value: /models/tokenizer.json}
            - &workers {name: ORT_POLICY_WORKERS, value: "2"}
            # If /cache cannot be trusted or written, the decision reaches the service through /scratch.
            - &caches {name: ORT_POLICY_CACHE_DIR, value: "/cache:/scratch"}
          # Threads are tuned for the CPU limit, so both containers have the same.
          resources: &resources
            limits: {cpu: "4", memory: 2Gi}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /scratch}
      containers:
        - name: serve
          image: registry.example/embed:1
          command: [gunicorn, --bind, "0.0.0.0:8000"]
          env:
            - *model
            - *tokenizer
            - *workers
            - *caches
            - {name: ORT_POLICY_CACHED_ONLY, value: "1"}
          resources: *resources
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /ready, port: http}}
          volumeMounts:
            - {name: cache, mountPath: /cache, readOnly: true}
            - {name: scratch, mountPath: /scratch}  # outlives a restart, and so remembers a crash
      volumes:
        - {name: cache, persistentVolumeClaim: {claimName: ort-cache}}
        - {name: scratch, emptyDir: {}}
