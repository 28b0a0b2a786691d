# The driver's controller, which plays the attacher. lab/storage/sidecars.yaml adds the provisioner and the resizer.
apiVersion: v1
kind: ServiceAccount
metadata: {name: pool, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pool}
rules:
  - apiGroups: ["", storage.k8s.io]
    resources: [persistentvolumes, persistentvolumeclaims, persistentvolumeclaims/status, volumeattachments, volumeattachments/status, events]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", storage.k8s.io]
    resources: [pods, nodes, csinodes, storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pool}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pool}
subjects: [{kind: ServiceAccount, name: pool, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: pool-controller, namespace: kube-system}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: pool-controller}
  template:
    metadata:
      labels: {app: pool-controller}
    spec:
      serviceAccountName: pool
      terminationGracePeriodSeconds: 1
      containers:
        - name: driver
          image: csidriver:1
          args: [-attacher, -node=controller]
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: pool, mountPath: /pool}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: pool, hostPath: {path: POOL, type: DirectoryOrCreate}}
