- op: add
  path: /spec/template/spec/volumes/-
  value: { name: tls, secret: { secretName: simyard-tls, defaultMode: 288 } } # r--r-----
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: { name: tls, mountPath: /tls, readOnly: true }
- { op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-cert=/tls/tls.crt }
- { op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-key=/tls/tls.key }
- op: add
  path: /spec/template/spec/containers/0/env
  value: [{ name: SIMYARD_TLS_CA, value: /tls/ca.crt }]
# The kubelet's gRPC probes speak no TLS. The metrics port opens and closes with the service's own.
- op: replace
  path: /spec/template/spec/containers/0/startupProbe
  value: { tcpSocket: { port: 9090 }, periodSeconds: 2, failureThreshold: 90 }
- op: replace
  path: /spec/template/spec/containers/0/readinessProbe
  value: { tcpSocket: { port: 9090 }, periodSeconds: 5 }
- op: replace
  path: /spec/template/spec/containers/0/livenessProbe
  value: { tcpSocket: { port: 9090 }, failureThreshold: 6 }
