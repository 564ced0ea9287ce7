# Runs three NATS servers and three workers. See docs/guides/cluster.md for the secret and the image that they need.
apiVersion: v1
kind: ConfigMap
metadata:
  name: dandelion-nats
data:
  nats.conf: |
    server_name: $POD_NAME
    http_port: 8222
    authorization { user: dandelion, password: $NATS_PASSWORD }
    jetstream {
      store_dir: /data
      sync_interval: always
    }
    cluster {
      name: dandelion
      port: 6222
      no_advertise: true
      routes: [
        nats://dandelion-nats-0.dandelion-nats:6222
        nats://dandelion-nats-1.dandelion-nats:6222
        nats://dandelion-nats-2.dandelion-nats:6222
      ]
    }
---
apiVersion: v1
kind: Service
metadata:
  name: dandelion-nats
spec:
  clusterIP: None
  # The servers must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: { app: dandelion-nats }
  ports:
    - { name: client, port: 4222 }
    - { name: cluster, port: 6222 }
    - { name: monitor, port: 8222 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dandelion-nats
spec:
  serviceName: dandelion-nats
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: dandelion-nats }
  template:
    metadata:
      labels: { app: dandelion-nats }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: dandelion-nats }
      containers:
        - name: nats
          image: nats:2.15.3
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NATS_PASSWORD
              valueFrom: { secretKeyRef: { name: dandelion, key: nats-password } }
            # Go's garbage collector does not read the container's memory limit, so this sets a lower one.
            - { name: GOMEMLIMIT, value: 1600MiB }
          readinessProbe:
            httpGet: { path: /healthz, port: 8222 }
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: config, mountPath: /etc/nats }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap: { name: dandelion-nats }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dandelion-nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: dandelion-nats }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dandelion-nats
spec:
  podSelector:
    matchLabels: { app: dandelion-nats }
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - { key: app, operator: In, values: [dandelion, dandelion-nats] }
---
apiVersion: v1
kind: Service
metadata:
  name: dandelion
spec:
  selector: { app: dandelion }
  ports:
    - { name: http, port: 8080 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dandelion
spec:
  replicas: 3
  selector:
    matchLabels: { app: dandelion }
  template:
    metadata:
      labels: { app: dandelion }
    spec:
      automountServiceAccountToken: false
      # Service links set DANDELION_* variables, which the worker would read as flags.
      enableServiceLinks: false
      # This covers --drain-timeout twice: a worker drains its own requests, and then the calls that
      # other workers have offloaded to it.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: dandelion:0.1.0
          env:
            - name: DANDELION_TOKEN
              valueFrom: { secretKeyRef: { name: dandelion, key: token } }
            - name: NATS_PASSWORD
              valueFrom: { secretKeyRef: { name: dandelion, key: nats-password } }
            - name: DANDELION_NATS
              value: nats://dandelion:$(NATS_PASSWORD)@dandelion-nats:4222
            - name: DANDELION_NATS_MONITOR
              value: http://dandelion-nats:8222
          readinessProbe:
            httpGet: { path: /healthz, port: 8080 }
          lifecycle:
            # This delays SIGTERM until the Service has stopped routing requests to the pod.
            preStop: { sleep: { seconds: 5 } }
          # The number of engines and the default budgets follow from these limits.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        # In a cluster the data folder is only a cache, so it needs no persistent volume.
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
