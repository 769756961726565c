# An example: turnkeep's tests load its turnkeep.toml, but have not applied it to a cluster.
#
# It needs an image built from deploy/Dockerfile, and two secrets:
#   turnkeep      with DATABASE_URL, ANTHROPIC_API_KEY and APP_TOKEN
#   turnkeep-tls  of the type kubernetes.io/tls
apiVersion: v1
kind: ConfigMap
metadata:
  name: turnkeep
data:
  turnkeep.toml: |
    [server]
    listen = "0.0.0.0:50051"
    health_listen = "0.0.0.0:50052"
    tls = { cert = "/run/turnkeep-tls/tls.crt", key = "/run/turnkeep-tls/tls.key" }
    model = "anthropic:claude-sonnet-4-6"

    # Under RuntimeDefault this is Landlock, so the nodes need Linux 6.7 or later. Without it,
    # whatever would run an agent's code is refused.
    [sandbox]
    max_memory_mib = 768 # For each sandbox. Raise it with the pod's limit, and keep it below that.

    [store]
    url_env = "DATABASE_URL"

    [auth]
    tokens = [{ name = "app", token_env = "APP_TOKEN", owner = "app", scopes = ["run"] }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnkeep
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: turnkeep }
  template:
    metadata:
      labels: { app: turnkeep }
    spec:
      # A pod stays this long only for a running tool that is not idempotent. Keep it at least 30
      # above the longest tool's `timeout`, which is 600 by default, and up to 3,600 for `shell`.
      terminationGracePeriodSeconds: 630
      # Or the Service below would set variables named TURNKEEP_* in the pods.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: turnkeep
          image: registry.example/turnkeep:0.1.0
          envFrom:
            - secretRef: { name: turnkeep }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: health, containerPort: 50052 }
          # The kubelet's gRPC probes speak no TLS, so they use `health_listen`.
          startupProbe:
            grpc: { port: 50052, service: liveness }
            periodSeconds: 2
            failureThreshold: 300 # A migration may take up to ten minutes.
          readinessProbe:
            grpc: { port: 50052 }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: { port: 50052, service: liveness }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/turnkeep, readOnly: true }
            - { name: tls, mountPath: /run/turnkeep-tls, readOnly: true }
            - { name: data, mountPath: /var/lib/turnkeep }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: turnkeep } }
        - { name: tls, secret: { secretName: turnkeep-tls } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: turnkeep
spec:
  selector: { app: turnkeep }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: turnkeep
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: turnkeep }
