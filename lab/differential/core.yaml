# Samples for the core group. Fixtures exist on both sides throughout; objects grow from seeds.
fixtures:
- {apiVersion: v1, kind: Namespace, metadata: {name: plain, labels: {resource.kubernetes.io/admin-access: "true"}}}
- {apiVersion: v1, kind: Namespace, metadata: {name: apart}}
- apiVersion: v1
  kind: Namespace
  metadata: {name: limited, labels: {pod-security.kubernetes.io/enforce: baseline, pod-security.kubernetes.io/warn: restricted}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: plain}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: limited}, imagePullSecrets: [{name: pull}]}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: quiet, namespace: plain}, automountServiceAccountToken: false}
- apiVersion: v1
  kind: ServiceAccount
  metadata: {name: strict, namespace: plain, annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}
  secrets: [{name: a}]
  imagePullSecrets: [{name: b}]
- apiVersion: v1
  kind: LimitRange
  metadata: {name: limits, namespace: limited}
  spec:
    limits:
    - {type: Container, max: {cpu: "2"}, min: {memory: 4Mi}, default: {cpu: "1", memory: 64Mi}, defaultRequest: {cpu: 500m}, maxLimitRequestRatio: {cpu: "4"}}
    - {type: Pod, max: {cpu: "3"}}
    - {type: PersistentVolumeClaim, min: {storage: 2Mi}, max: {storage: 1Gi}}
- apiVersion: v1
  kind: Node
  metadata: {name: old, labels: {topology.kubernetes.io/zone: z, topology.kubernetes.io/region: r, kubernetes.io/os: linux}}
  status: {capacity: {cpu: "2", memory: 1Gi}, nodeInfo: {kubeletVersion: v1.37.0}}
- apiVersion: v1
  kind: Node
  metadata: {name: new}
  status:
    capacity: {cpu: "8", memory: 8Gi}
    nodeInfo: {kubeletVersion: v1.37.0}
    declaredFeatures: [InPlacePodLevelResourcesVerticalScaling, InPlacePodVerticalScalingInitContainers, RestartAllContainersOnContainerExits]
- {apiVersion: v1, kind: Pod, metadata: {name: waiting, namespace: plain}, spec: {containers: [{name: a, image: a}]}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10, preemptionPolicy: Never}
- apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: heavy}
  handler: a
  overhead: {podFixed: {cpu: 100m}}
  scheduling: {nodeSelector: {a: a}, tolerations: [{key: a, operator: Exists}, {key: b, value: b, effect: NoSchedule}]}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: light}, handler: a}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: grows, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
  provisioner: example.test/a
  allowVolumeExpansion: true

seeds:
- {apiVersion: v1, kind: Pod, metadata: {name: a}, spec: &small {containers: [{name: a, image: a}]}}
- apiVersion: v1
  kind: Pod
  metadata: {name: a, labels: {a: a}}
  spec: &large
    nodeName: new
    resourceClaims: [{name: a, resourceClaimName: a}]
    volumes: [{name: a, emptyDir: {}}, {name: b, persistentVolumeClaim: {claimName: b}}]
    initContainers: [{name: b, image: b, restartPolicy: Always}, {name: c, image: c, resources: {limits: {cpu: "1"}}}]
    containers: [{name: a, image: a, resources: {requests: {cpu: 100m}, limits: {memory: 64Mi}}, volumeMounts: [{name: a, mountPath: /a}]}]
- apiVersion: v1
  kind: Pod
  metadata: {name: a, labels: {a: a}}
  spec:
    schedulingGates: [{name: a}]
    nodeSelector: {a: a}
    affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}}}
    containers: [{name: a, image: a}]
- apiVersion: v1
  kind: Pod
  metadata: {name: a}
  spec:
    nodeName: old
    restartPolicy: Never
    resources: {limits: {cpu: "2", memory: 1Gi}}
    initContainers: [{name: b, image: b}]
    containers: [{name: a, image: a, resources: {requests: {cpu: 100m}}}]
- {apiVersion: v1, kind: Binding, metadata: {name: waiting}, target: {name: old}}
- {apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: {spec: *small}}
- {apiVersion: v1, kind: PodTemplate, metadata: {name: a}, template: {spec: *large}}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {template: {metadata: {labels: {a: a}}, spec: *small}}}
- {apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80}], selector: {a: a}}}
- {apiVersion: v1, kind: Service, metadata: {name: a}, spec: {clusterIP: None}}
- {apiVersion: v1, kind: Service, metadata: {name: a}, spec: {type: ExternalName, externalName: example.test}}
- {apiVersion: v1, kind: Service, metadata: {name: a}, spec: {type: NodePort, ports: [{name: a, port: 80}, {name: b, port: 80, protocol: UDP}]}}
- {apiVersion: v1, kind: Service, metadata: {name: a}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{name: a, port: 80}]}}
- {apiVersion: v1, kind: Endpoints, metadata: {name: a}, subsets: [{addresses: [{ip: 10.1.1.1}], ports: [{name: a, port: 80}]}]}
- {apiVersion: v1, kind: Event, metadata: {name: a}, involvedObject: {namespace: plain}}
- apiVersion: v1
  kind: Event
  metadata: {name: a}
  involvedObject: {namespace: plain}
  eventTime: "2020-01-01T00:00:00.000000Z"
  reportingComponent: a
  reportingInstance: a
  action: a
  reason: a
- {apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, max: {cpu: "2"}, min: {cpu: 100m}}]}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: a}
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: a, volumeHandle: a}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: a}
  spec:
    accessModes: [ReadWriteOnce]
    capacity: {storage: 1Gi}
    local: {path: /a}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: beta.kubernetes.io/os, operator: Exists}]}]}}

places:
- match: '^ObjectMeta\.annotations$'
  keys: [a, example.test/a, kubernetes.io/config.mirror, controller.kubernetes.io/pod-deletion-cost, scheduler.alpha.kubernetes.io/tolerations,
    scheduler.alpha.kubernetes.io/taints, scheduler.alpha.kubernetes.io/preferAvoidPods, scheduler.alpha.kubernetes.io/critical-pod,
    security.alpha.kubernetes.io/sysctls, seccomp.security.alpha.kubernetes.io/pod, container.seccomp.security.alpha.kubernetes.io/a,
    container.apparmor.security.beta.kubernetes.io/a, pod.beta.kubernetes.io/init-containers, volume.beta.kubernetes.io/storage-class,
    volume.beta.kubernetes.io/mount-options, service.beta.kubernetes.io/load-balancer-source-ranges, service.kubernetes.io/topology-mode,
    service.kubernetes.io/topology-aware-hints, kubernetes.io/service-account.name, kubernetes.io/enforce-mountable-secrets,
    kubernetes.io/ingress.class]
- {match: 'annotations\[.*(seccomp|apparmor)', values: [runtime/default, unconfined, localhost/a, docker/default, ""]}
- {match: 'annotations\[.*(tolerations|taints)', values: ['[{"key":"a","effect":"NoSchedule"}]', '[{"key":"!"}]', "{", ""]}
- match: 'annotations\[.*preferAvoidPods'
  values: ['{"preferAvoidPods":[{}]}', '{"preferAvoidPods":[{"podSignature":{"podController":{"controller":false}}}]}', "{}", "{"]
- {match: 'annotations\[.*deletion-cost', values: ["0", "-1", "+1", "01", "10"]}
- {match: 'annotations\[.*source-ranges', values: ["10.1.0.0/16", "10.1.0.0/16, 10.2.0.0/16", " "]}
- {match: 'annotations\[', values: [a, grows, "true", ""]}
- {match: '^ObjectMeta\.labels$', keys: [a, b, app, topology.kubernetes.io/zone, node-role.kubernetes.io/a, pod-security.kubernetes.io/enforce]}
- {match: 'labels\[pod-security', values: [baseline, privileged]}
- {match: '^PodSpec\.nodeSelector$', keys: [a, b, beta.kubernetes.io/os, node-role.kubernetes.io/master]}
- match: '^(NodeSelectorRequirement\.key|.*\.topologyKey)$'
  values: [a, a, b, metadata.name, beta.kubernetes.io/os, kubernetes.io/os, failure-domain.beta.kubernetes.io/zone]
- {match: '^NodeSelectorRequirement\.operator$', values: [In, In, NotIn, Exists, DoesNotExist, Gt, Lt]}
- {match: '^PodSpec\.serviceAccount', values: [default, quiet, strict]}
- {match: '^PodSpec\.priorityClassName$', values: [high, system-node-critical]}
- {match: '^PodSpec\.runtimeClassName$', values: [heavy, light]}
- {match: '^(PodSpec\.nodeName|PodStatus\.nominatedNodeName)$', values: [old, new, a]}
- {match: '^Binding\.target$', values: [{name: old}, {kind: Node, name: new}]}
- {match: '^PodOS\.name$', values: [linux, windows]}
- {match: '^(Ephemeral)?Container\.name$', values: [a, b, c, d, e, f]}
- {match: '^(Volume\.name|.*\.(hostname|subdomain|containerName|targetContainerName|volumeName)|Volume(Mount|Device)\.name|.*Port\.name)$', values: [a, a, b, c, d]}
- {match: '^(ContainerStatus|(Pod)?ResourceClaim|PodResourceClaimStatus)\.name$', values: [a, a, b, c]}
- {match: '\.(image|reference)$', values: [a, "a:1", "a:latest", "example.test:5000/a", "a@sha256:<0*64>", "a:latest@sha256:<0*64>", A]}
- {match: '^(Ephemeral)?Container\.restartPolicy$', values: [Always, Always, Never, OnFailure]}
- {match: '^ContainerRestartRule\.action$', values: [Restart, RestartAllContainers]}
- {match: '^ContainerRestartRuleOnExitCodes\.operator$', values: [In, NotIn]}
- {match: '^ContainerResizePolicy\.resourceName$', values: [cpu, memory]}
- {match: '^ContainerResizePolicy\.restartPolicy$', values: [NotRequired, RestartContainer]}
- {match: '^(ResourceStatus\.name|ContainerExtendedResourceRequest\.resourceName)$', values: [cpu, example.test/a, "claim:a", "claim:a/a"]}
- {match: '^ResourceHealth\.health$', values: [Healthy, Unhealthy, Unknown]}
- {match: '^EnvVar\.value$', values: [a, $(a), $(b)]}
- match: '^ObjectFieldSelector\.fieldPath$'
  values: [metadata.name, metadata.labels, "metadata.labels['a']", "metadata.annotations['A/b']", "spec.nodeName['a']", spec.host, status.podIPs, status.phase]
- {match: '^ObjectFieldSelector\.apiVersion$', values: [v1]}
- {match: '^ResourceFieldSelector\.resource$', values: [limits.cpu, requests.memory, limits.ephemeral-storage, limits.hugepages-2Mi]}
- {match: '^ResourceFieldSelector\.divisor$', values: ["1", 1m, 1Mi, "2"]}
- {match: '^Sysctl\.name$', values: [kernel.shm_rmid_forced, net.ipv4.tcp_syncookies, net/ipv4/ip_forward, fs.mqueue.a, kernel.sem, a]}
- {match: '^Capabilities\.', values: [CAP_SYS_ADMIN, NET_BIND_SERVICE, ALL]}
- {match: '\.runAsUserName$', values: [a, 'a\b', 'a.b\c', 'a\b\c', '\a']}
- {match: '\.seLinuxChangePolicy$', values: [Recursive, MountOption]}
- {match: '\.recursiveReadOnly$', values: [Disabled, Enabled, IfPossible]}
- {match: '^HTTPGetAction\.protocol$', values: [HTTP1, HTTP2]}
- {match: '^PodCondition\.type$|\.conditionType$', values: [Ready, PodScheduled, Initialized, example.test/a]}
- {match: '^(ContainerState.*|PodStatus|PodCondition)\.reason$', values: [Completed, Error, PodInitializing, SchedulingGated, NodeLost]}
- {match: '[eE]xpirationSeconds$', values: [600, 3600, 90000]}
- {match: '\.keyType$', values: [ED25519, RSA3072]}
- {match: '\.userAnnotations$', keys: [example.test/a, a]}
- {match: '^ClusterTrustBundleProjection\.name$', values: [a, "example.test:a:b"]}
- {match: '^(KeyToPath|DownwardAPIVolumeFile|.*Projection|FileKeySelector)\..*[pP]ath$|\.subPath(Expr)?$', values: [a, b, c, a/b, a/]}
- {match: '\.(iqn|initiatorName)$', values: ["iqn.2001-04.test.example:a", eui.<0*16>, naa.<0*32>, iqn.a]}
- {match: '\.diskURI$', values: ["https://example.test/a", /subscriptions/a]}
- {match: '^AzureDiskVolumeSource\.kind$', values: [Shared, Managed, Dedicated]}
- {match: '^QuobyteVolumeSource\.registry$', values: ["a:1", "a:1,b:2"]}
- {match: '^Typed(Local)?ObjectReference\.kind$', values: [PersistentVolumeClaim, VolumeSnapshot, a]}
- {match: '^Typed(Local)?ObjectReference\.apiGroup$', values: ["", snapshot.storage.k8s.io, a]}
- {match: '\.storageClassName$', values: [grows, a, ""]}
- {match: '^PersistentVolumeClaimStatus\.phase$', values: [Bound, Bound, Pending, Lost]}
- {match: '^(VolumeResourceRequirements\..*|PersistentVolume(Spec|ClaimStatus)\.(capacity|allocatedResources|allocatedResourceStatuses))$', keys: [storage, storage, example.test/a]}
- match: '^(ResourceRequirements\.(limits|requests)|.*\.(overhead|podFixed|allocatedResources)|NodeStatus\.(capacity|allocatable))$'
  keys: [cpu, cpu, memory, memory, ephemeral-storage, hugepages-2Mi, example.test/a, kubernetes.io/a, pods]
- {match: '^LimitRangeItem\.type$', values: [Container, Pod, PersistentVolumeClaim, example.test/a]}
- {match: '^LimitRangeItem\.[a-zA-Z]*$', keys: [cpu, cpu, memory, storage, hugepages-2Mi, example.test/a]}
- match: '^ResourceQuota(Spec|Status)\.(hard|used)$'
  keys: [cpu, pods, requests.cpu, limits.cpu, requests.memory, limits.memory, requests.storage, services, count/pods, hugepages-2Mi,
    requests.example.test/a, example.test/a, requests.ephemeral-storage, limits.ephemeral-storage, persistentvolumeclaims]
- {match: '^ServiceSpec\.clusterIPs?$', values: [None, 10.96.0.77, 10.96.0.78, 10.96.0.1, 10.1.1.1, "fd00::1"]}
- {match: '^ServiceSpec\.trafficDistribution$', values: [PreferClose, PreferSameZone, PreferSameNode]}
- {match: '(\.nodePort|NodePort)$', values: [30001, 30002, 30003, 80]}
- {match: '\.ipMode$', values: [VIP, Proxy]}
- {match: '^NodeAddress\.type$', values: [InternalIP, ExternalIP, Hostname]}
- {match: '^NodeStatus\.declaredFeatures$', values: [A, B, A/b, A/B1]}
- {match: '^NamespaceSpec\.finalizers$', values: [kubernetes, example.test/a]}
- match: '^Secret\.type$'
  values: [Opaque, kubernetes.io/service-account-token, kubernetes.io/dockercfg, kubernetes.io/dockerconfigjson, kubernetes.io/basic-auth,
    kubernetes.io/ssh-auth, kubernetes.io/tls, bootstrap.kubernetes.io/token]
- {match: '^Secret\.(data|stringData)$', keys: [a, .dockercfg, .dockerconfigjson, username, password, ssh-privatekey, tls.crt, tls.key]}
- {match: '^ConfigMap\.(data|binaryData)$', keys: [a, b, a.b, A_b]}
