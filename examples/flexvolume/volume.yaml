# A volume of the driver in ./loop, its claim, and a pod that adds a line to it each time it starts.
apiVersion: v1
kind: PersistentVolume
metadata: {name: notes}
spec:
  storageClassName: loop
  capacity: {storage: 64Mi}
  accessModes: [ReadWriteOnce]
  flexVolume:
    driver: example.com/loop
    fsType: ext4
    options: {size: 64M}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: notes}
spec:
  storageClassName: loop
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 64Mi}
---
apiVersion: v1
kind: Pod
metadata: {name: notes}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: notes
      image: busybox:1.37
      command: [sh, -c, "date >>/notes/starts && cat /notes/starts && exec sleep 86400"]
      volumeMounts:
        - {name: notes, mountPath: /notes}
  volumes:
    - name: notes
      persistentVolumeClaim: {claimName: notes}
