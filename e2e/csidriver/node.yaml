# The driver on every node. POOL stands for a folder that all the nodes share.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: pool.csi.example.com}
spec:
  attachRequired: true
  podInfoOnMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
  tokenRequests: [{audience: pool}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: pool-node, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: pool-node}
  template:
    metadata:
      labels: {app: pool-node}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: driver
          image: csidriver:1
          args: [-node=$(NODE), -socket=/var/lib/kubelet/plugins/pool.sock, -registry=/var/lib/kubelet/plugins_registry]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: pool, mountPath: /pool}
            - {name: dev, mountPath: /dev}
      volumes:
        - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
        - {name: pool, hostPath: {path: POOL, type: DirectoryOrCreate}}
        - {name: dev, hostPath: {path: /dev}}
