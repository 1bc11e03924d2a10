# A sidecar pulls for its pod. The service starts once a release is there, and its live session follows new ones.
apiVersion: apps/v1
kind: StatefulSet  # each pod has a name of its own, which outlives it, and that is its host id
metadata: {name: embed}
spec:
  replicas: 3
  serviceName: embed
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: embed}}
  template:
    metadata: {labels: {app: embed}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      initContainers:
        - name: pull
          restartPolicy: Always  # a sidecar, from Kubernetes 1.29
          image: registry.example/embed:1
          command: [sh, -c]
          args:
            - |
              # A container's first process gets only the signals that it traps, and a shell only while it waits.
              trap 'kill $!; exit 0' TERM
              while true; do
                ort-policy fleet pull --store https://releases.example/embed --trust /keys \
                  --to /state/policy --host-id "$CLUSTER/$NAMESPACE/$POD" --min-sequence 1 \
                  --report-to s3://example-reports/embed &
                wait $!
                sleep 300 &
                wait $!
              done
          env:
            - {name: CLUSTER, value: main}  # another in each cluster that shares the reports
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - &cache {name: ORT_POLICY_CACHE_DIR, value: /state/cache}
          startupProbe: {exec: {command: [test, -e, /state/policy/policy.yaml]}, failureThreshold: 60}
          volumeMounts:
            - &state {name: state, mountPath: /state}
            - {name: keys, mountPath: /keys, readOnly: true}
      containers:
        - name: serve
          image: registry.example/embed:1
          command: [gunicorn, --bind, "0.0.0.0:8000"]
          env:
            - *cache
            - {name: ORT_POLICY, value: /state/policy}
            - {name: MODEL, value: /models/model.onnx}
            - {name: TOKENIZER, value: /models/tokenizer.json}
          readinessProbe: {httpGet: {path: /ready, port: 8000}}
          volumeMounts: [*state]
      volumes:
        - {name: state, emptyDir: {}}
        - {name: keys, configMap: {name: ort-policy-keys}}
