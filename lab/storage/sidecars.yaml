# A patch of the test driver's controller: the real provisioner and resizer, with no client rate limits.
spec:
  template:
    spec:
      containers:
        - name: provisioner
          image: sig-storage/csi-provisioner:v6.4.1
          args: [--csi-address=/csi/csi.sock, --kube-api-qps=1000, --kube-api-burst=1000, --retry-interval-start=200ms]
          volumeMounts: [{name: socket, mountPath: /csi}]
        - name: resizer
          image: sig-storage/csi-resizer:v2.3.1
          args: [--csi-address=/csi/csi.sock, --kube-api-qps=1000, --kube-api-burst=1000]
          volumeMounts: [{name: socket, mountPath: /csi}]
