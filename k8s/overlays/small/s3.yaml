apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: s3
spec:
  serviceName: s3
  selector:
    matchLabels: { app: s3 }
  template:
    metadata:
      labels: { app: s3 }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: s3
          image: chrislusf/seaweedfs:4.18
          command: [weed, server, -dir=/data, -s3]
          # Only its S3 port asks for credentials, so the others stay on loopback.
          args:
            - -ip=127.0.0.1
            - -s3.ip.bind=0.0.0.0
            - -master.volumeSizeLimitMB=1024
            - -volume.max=0
          envFrom:
            - secretRef: { name: simyard-s3 }
          ports: [{ containerPort: 8333 }]
          readinessProbe: { tcpSocket: { port: 8333 } }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  clusterIP: None
  selector: { app: s3 }
  ports: [{ port: 8333 }]
