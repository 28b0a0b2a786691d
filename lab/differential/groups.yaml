# Samples for the groups under /apis.
places:
- {match: 'Status\.certificate$|\.caBundle$', values: [LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJMakNCNGFBREFnRUNBaFJ5Nzg1TW05alNvc2RpZ0RaK09BZTRtWS9ycGpBRkJnTXJaWEF3RERFS01BZ0cKQTFVRUF3d0JZVEFnRncweU56QXhNRFV4T0RNM01UVmFHQTh5TVRJMk1USXhNakU0TXpjeE5Wb3dEREVLTUFnRwpBMVVFQXd3QllUQXFNQVVHQXl0bGNBTWhBRHJrYit1cWVraDArL1pVTzFzNDIrSU9yNExoTGRPL3RHSEZ0MHBRCmNVVnJvMU13VVRBZEJnTlZIUTRFRmdRVWdOakwraUZTMFpQaWZaenZtQ2xqamI1SDM3TXdId1lEVlIwakJCZ3cKRm9BVWdOakwraUZTMFpQaWZaenZtQ2xqamI1SDM3TXdEd1lEVlIwVEFRSC9CQVV3QXdFQi96QUZCZ01yWlhBRApRUUM4U1E0SGZRYk8xd0drU0JRWGpPYXR1c1JpaERWTnRIQk9ydkszRHNKYVE1bzhyOWlWam9xV0pIb1RUN2hNCmJkSm5PM1NXTUF1TU92cURGRVYxaFVBRQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==]}
- {match: '\.trustBundle$|\.certificateChain$', values: ["-----BEGIN CERTIFICATE-----\nMIIBLjCB4aADAgECAhRy785Mm9jSosdigDZ+OAe4mY/rpjAFBgMrZXAwDDEKMAgG\nA1UEAwwBYTAgFw0yNzAxMDUxODM3MTVaGA8yMTI2MTIxMjE4MzcxNVowDDEKMAgG\nA1UEAwwBYTAqMAUGAytlcAMhADrkb+uqekh0+/ZUO1s42+IOr4LhLdO/tGHFt0pQ\ncUVro1MwUTAdBgNVHQ4EFgQUgNjL+iFS0ZPifZzvmCljjb5H37MwHwYDVR0jBBgw\nFoAUgNjL+iFS0ZPifZzvmCljjb5H37MwDwYDVR0TAQH/BAUwAwEB/zAFBgMrZXAD\nQQC8SQ4HfQbO1wGkSBQXjOatusRihDVNtHBOrvK3DsJaQ5o8r9iVjoqWJHoTT7hM\nbdJnO3SWMAuMOvqDFEV1hUAE\n-----END CERTIFICATE-----\n"]}
- {match: 'CertificateSigningRequestCondition\.type$', values: [Approved, Denied, Failed, A]}
- {match: 'CELDeviceSelector\.expression$', values: ["true", 'device.driver == "a"', "1"]}
- {match: 'JSONPatch\.expression$', values: ["[]", '[JSONPatch{op: "add", path: "/a", value: 1}]']}
- {match: 'ApplyConfiguration\.expression$', values: ["Object{}"]}
- {match: '\.(messageExpression|valueExpression)$', values: ['"a"', "string(params.a)"]}
- {match: '\.expression$|\.rule$', values: ["true", "true", "object.a == params.a", variables.a]}
- {match: '\.admissionReviewVersions$|\.conversionReviewVersions$', values: [v1, v1beta1, v2]}
- {match: '\.(matchAttribute|distinctAttribute)$', values: [example.test/a, example.test/b]}
- {match: '\.shareID$', values: [11111111-1111-1111-1111-111111111111]}
- {match: 'NetworkDeviceData\.ips$', values: [10.1.1.1/24, "fd00::1/64"]}
- {match: 'DeviceAttribute\.version$', values: [1.0.0, 1.0.0-a]}
- {match: '(Resource|NonResource)PolicyRule\.verbs$', values: [get, list, "*"]}
- {match: '\.nonResourceURLs$', values: [/a, /a/*, "*"]}
- {match: 'RuleWithOperations\.resources$', values: [a, a/b, a/*, "*/b", "*"]}
- {match: '\.schedule$', values: ["* * * * *", "@daily", "TZ=UTC 1 * * * *"]}
- {match: '\.timeZone$', values: [UTC, Europe/Paris, Local]}
- {match: '\.(completedIndexes|failedIndexes|succeededIndexes)$', values: ["0", "0-1", "1,2"]}
- {match: 'JobCondition\.type$', values: [Complete, Failed, FailureTarget, SuccessCriteriaMet, Suspended]}
- {match: 'Endpoint\.addresses$', values: [10.1.1.1, "fd00::1", a.b]}
- {match: 'JSONSchemaProps\.type$', values: [string, integer, object, array]}
seeds:
- {apiVersion: authorization.k8s.io/v1, kind: LocalSubjectAccessReview, spec: {user: a, resourceAttributes: {namespace: plain, verb: get, resource: pods}}}
- {apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.a.test}, spec: {group: a.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.b.test}
  spec: {group: b.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: a, name: a}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: things.c.test}
  spec:
    group: c.test
    scope: Namespaced
    names: {plural: things, kind: Thing}
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object}}}}}]
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: a}
  spec: &replicated
    selector: {matchLabels: {a: a}}
    template: {metadata: {labels: {a: a}}, spec: {containers: [{name: a, image: a}]}}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: a}, spec: *replicated}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a}, spec: *replicated}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: *replicated}
- {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: a}, revision: 1, data: {a: b}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: &job {template: &once {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
- {apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {suspend: true, template: *once}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: a}
  spec:
    template: *once
    completionMode: Indexed
    completions: 3
    backoffLimitPerIndex: 1
    successPolicy: {rules: [{succeededIndexes: "0-1", succeededCount: 1}]}
    podFailurePolicy: {rules: [{action: FailIndex, onExitCodes: {operator: In, values: [1]}}, {action: Ignore, onPodConditions: [{type: A}]}]}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {schedule: "* * * * *", jobTemplate: {spec: *job}}}
- apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: a}
  eventTime: "2020-01-01T00:00:00.000000Z"
  regarding: {namespace: plain, name: a, kind: Pod}
  type: Normal
  action: a
  reason: a
  reportingController: a
  reportingInstance: a
- {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: &scaled {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: A, name: a}}}
- apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  metadata:
    name: a
    annotations:
      autoscaling.alpha.kubernetes.io/behavior: '{"ScaleUp":{"Policies":[{"Type":"Pods","Value":1,"PeriodSeconds":1}]}}'
      autoscaling.alpha.kubernetes.io/metrics: >-
        [{"type":"Pods","pods":{"metricName":"a","targetAverageValue":"1"}},{"type":"External","external":{"metricName":"a","targetValue":"1"}},
        {"type":"Object","object":{"target":{"kind":"A","name":"a"},"metricName":"a","averageValue":"1"}},
        {"type":"Resource","resource":{"name":"memory","targetAverageValue":"1"}}]
  spec: *scaled
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: *scaled}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: a}
  spec:
    <<: *scaled
    behavior: {scaleDown: {tolerance: "1"}}
    metrics:
    - {type: Object, object: {describedObject: {kind: A, name: a}, metric: {name: a}, target: {type: Value, value: "1"}}}
    - {type: External, external: {metric: {name: a}, target: &average {type: AverageValue, averageValue: "1"}}}
    - {type: Pods, pods: {metric: {name: a}, target: *average}}
    - {type: ContainerResource, containerResource: {name: cpu, container: a, target: *average}}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: a}
  spec: {signerName: example.test/a, usages: [client auth], request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHTE1EOENBUUF3RERFS01BZ0dBMVVFQXd3QllUQXFNQVVHQXl0bGNBTWhBRHJrYit1cWVraDArL1pVTzFzNAoyK0lPcjRMaExkTy90R0hGdDBwUWNVVnJvQUF3QlFZREsyVndBMEVBMkF0dDhoRmViZ2lQUXdUblVmQ3NsMlkzCms2TWJZd0lmSTJuakhhNmR2Mk8wcGdLR2FPMFBCWWIwWkd3M1c4dlVhV0FsalNXUFFFWU93WEtuZElQSENnPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==}
- {apiVersion: certificates.k8s.io/v1, kind: ClusterTrustBundle, metadata: {name: a}, spec: {trustBundle: &root "-----BEGIN CERTIFICATE-----\nMIIBLjCB4aADAgECAhRy785Mm9jSosdigDZ+OAe4mY/rpjAFBgMrZXAwDDEKMAgG\nA1UEAwwBYTAgFw0yNzAxMDUxODM3MTVaGA8yMTI2MTIxMjE4MzcxNVowDDEKMAgG\nA1UEAwwBYTAqMAUGAytlcAMhADrkb+uqekh0+/ZUO1s42+IOr4LhLdO/tGHFt0pQ\ncUVro1MwUTAdBgNVHQ4EFgQUgNjL+iFS0ZPifZzvmCljjb5H37MwHwYDVR0jBBgw\nFoAUgNjL+iFS0ZPifZzvmCljjb5H37MwDwYDVR0TAQH/BAUwAwEB/zAFBgMrZXAD\nQQC8SQ4HfQbO1wGkSBQXjOatusRihDVNtHBOrvK3DsJaQ5o8r9iVjoqWJHoTT7hM\nbdJnO3SWMAuMOvqDFEV1hUAE\n-----END CERTIFICATE-----\n"}}
- {apiVersion: certificates.k8s.io/v1, kind: ClusterTrustBundle, metadata: {name: "example.test:a:a"}, spec: {signerName: example.test/a, trustBundle: *root}}
- apiVersion: certificates.k8s.io/v1
  kind: PodCertificateRequest
  metadata: {name: a}
  spec:
    {signerName: example.test/a, podName: a, podUID: a, serviceAccountName: a, serviceAccountUID: a, nodeName: a, nodeUID: a,
     stubPKCS10Request: MH8wMwIBADAAMCowBQYDK2VwAyEAOuRv66p6SHT79lQ7Wzjb4g6vguEt07+0YcW3SlBxRWugADAFBgMrZXADQQDdJx8//rll0mLlOw9FlovQyJ/y5NhmJEtPeFRK9j+FfBD3b7HzyDMsiSsmuyMZxJ+x7bxMpHuW59x1Qeqe0pMI}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: a}
  spec:
    tls: [{hosts: ["*.a"], secretName: a}]
    defaultBackend: {resource: {kind: A, name: a}}
    rules: [{host: a, http: {paths: [{path: /a, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: a}, spec: {controller: example.test/a, parameters: {kind: A, name: a}}}
- {apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 10.1.1.1}, spec: {parentRef: {resource: a, name: a}}}
- {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: a}, spec: {cidrs: [10.1.0.0/16]}}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: a}
  spec: {ingress: [{ports: [{port: 80, endPort: 90}], from: [{ipBlock: {cidr: 10.1.0.0/16, except: [10.1.1.0/24]}}]}], egress: [{to: [{podSelector: {}}]}]}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {minAvailable: 1}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: &rules [{verbs: [get], apiGroups: [""], resources: [pods]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}, rules: *rules}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: a}
  roleRef: &role {kind: ClusterRole, name: a}
  subjects: &subjects [{kind: User, name: a}, {kind: ServiceAccount, name: a, namespace: a}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}, roleRef: *role, subjects: *subjects}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: a}, spec: {}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: a}, spec: {drivers: [{name: a, nodeID: a, topologyKeys: [a], allocatable: {count: 1}}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: a}, storageClassName: a, nodeTopology: {matchLabels: {beta.kubernetes.io/os: a}}}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: a}
  provisioner: a
  allowedTopologies: [{matchLabelExpressions: [{key: beta.kubernetes.io/os, values: [a]}]}]
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a}, spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}}
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: a}
  spec: {attacher: a, nodeName: a, source: {inlineVolumeSpec: {accessModes: [ReadWriteOnce], csi: {driver: a, volumeHandle: a}}}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: a}, driverName: a, parameters: {a: a}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: a}
  webhooks: &webhooks
  - name: a.b.c
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {service: {namespace: a, name: a}}
    matchConditions: [{name: a, expression: "true"}]
    rules: &matched [{operations: [CREATE], apiGroups: [a], apiVersions: [a], resources: [a]}]
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: a}, webhooks: *webhooks}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: a}
  spec:
    matchConstraints: {resourceRules: *matched}
    paramKind: {apiVersion: v1, kind: ConfigMap}
    variables: [{name: a, expression: "true"}]
    validations: [{expression: "true"}]
    auditAnnotations: [{key: a, valueExpression: '"a"'}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingAdmissionPolicy
  metadata: {name: a}
  spec:
    matchConstraints: {resourceRules: *matched}
    reinvocationPolicy: Never
    mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[]"}}, {patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{}"}}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: a}
  spec: {policyName: b, validationActions: [Deny], paramRef: &parameters {name: a, parameterNotFoundAction: Deny}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: a}, spec: {policyName: b, paramRef: *parameters}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 1}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}}
- apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: a}
  handler: a
  overhead: {podFixed: {cpu: "1"}}
  scheduling: {nodeSelector: {beta.kubernetes.io/os: a}, tolerations: [{key: a}]}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv4, endpoints: [{addresses: [10.1.1.1]}], ports: [{port: 80}]}
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: a}
  spec: {selectors: [{cel: {expression: "true"}}], config: [{opaque: &opaque {driver: a, parameters: {a: b}}}]}
- {apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: a}, spec: {taint: {key: a, effect: NoSchedule}}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: a}
  spec: &claim
    devices:
      requests: [{name: a, exactly: {deviceClassName: a}}, {name: b, firstAvailable: [{name: a, deviceClassName: a}]}]
      constraints: [{requests: [b/a], matchAttribute: example.test/a}]
      config: [{requests: [a], opaque: *opaque}]
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: a}, spec: {spec: *claim}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: a}
  spec:
    driver: a
    nodeName: a
    pool: &pool {name: a, generation: 1, resourceSliceCount: 1}
    devices:
    - name: a
      attributes: {a: {int: 1}, example.test/b: {version: 1.0.0}}
      allowMultipleAllocations: true
      bindingConditions: [a]
      bindingFailureConditions: [b]
      consumesCounters: [{counterSet: a, counters: &counters {a: {value: "1"}}}]
      capacity:
        a: {value: "10", requestPolicy: {default: "2", validValues: ["1", "2"]}}
        b: {value: "10", requestPolicy: {default: "2", validRange: {min: "0", max: "4", step: "2"}}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: a}, spec: {driver: a, pool: *pool, allNodes: true, sharedCounters: [{name: a, counters: *counters}]}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: a}, spec: {driver: a, pool: *pool, perDeviceNodeSelection: true, devices: [{name: a, nodeName: a}]}}
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  metadata: {name: a}
  spec:
    priorityLevelConfiguration: {name: catch-all}
    rules:
    - subjects: [{kind: User, user: {name: a}}, {kind: ServiceAccount, serviceAccount: {name: a, namespace: a}}]
      resourceRules: [{verbs: [get], apiGroups: [a], resources: [a], namespaces: [a]}]
      nonResourceRules: [{verbs: [get], nonResourceURLs: [/a]}]
- {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: a}, spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}}
- {apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: a}, spec: {resource: {group: a, resource: a}}}
