apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: foopipes
spec:
  # More than one needs `queue` on PostgreSQL or RabbitMQ. Each then still has a volume of its own.
  replicas: 1
  serviceName: foopipes-admin
  selector:
    matchLabels: { app: foopipes }
  template:
    metadata:
      labels: { app: foopipes }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: foopipes
          image: foopipes
          envFrom:
            - secretRef: { name: foopipes }
          env:
            - { name: FOOPIPES_GRACE, value: 20s }
          ports:
            - { name: webhooks, containerPort: 5000 }
            - { name: admin, containerPort: 5001 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 10
            failureThreshold: 9
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: project, mountPath: /project, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: project, configMap: { name: foopipes } }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        # A block volume: SQLite cannot use a network file system.
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: foopipes
spec:
  selector: { app: foopipes }
  ports:
    - { name: webhooks, port: 80, targetPort: webhooks }
---
# For Prometheus, which must also reach a pod that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: foopipes-admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: foopipes }
  ports:
    - { name: admin, port: 5001, targetPort: admin }
