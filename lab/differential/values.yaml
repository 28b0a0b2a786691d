# Values for any place that no other file names. In a text, <a*64> stands for 64 of a.
forms:
  string: [a, a, b, c, a-b, a.b, example.test/a]
  key: [a, b, app, example.test/a]
  integer: [0, 1, 1, 2, 3, 10, 80]
  int64: [0, 1, 2, 30, 1000, 3600]
  number: [0, 1, 1.5]
  boolean: [true, true, false]
  byte: [YQ==, e30=, ""]
  object: [{}, {a: b}]
  Quantity: ["1", "1", "2", 100m, 1Gi, 2Mi, 64Mi, 1500m, "0"]
  IntOrString: [1, 80, 0, http, 25%]
  Time: ["2020-01-01T00:00:00Z", "2021-06-01T12:00:00Z"]
  MicroTime: ["2020-01-01T00:00:00.000000Z", "2021-06-01T12:00:00.500000Z"]
  Duration: [1s, 1h]
spoilers:
  any: [null, 1, a, true, [], {unknown: 1}]
  string: ["", "", "", " a", "a ", "Bad_Name!", "Bad_Name!", A, a.b, a/b, a/b/c, a:b, a=b, -a, a-, a., "1", ., .., ../a, a/../b, ..a, /a, "*", "%", é, "a\n",
    <a*16>, <a*64>, <a*65>, <a*129>, <a*254>, <a*1025>, <a.*130>a, kubernetes.io/a, k8s.io/a, None,
    010.1.1.1, "::ffff:10.1.1.1", "FD00:0::1", 10.1.1.1/8, 0.0.0.0, 127.0.0.1, 224.0.0.1]
  integer: [-1, -1, 0, 0, 1, 101, 256, 512, 599, 65535, 65536, 86401, 2147483647, -2147483648]
  int64: [-1, -1, 0, 0, 1, 599, 2147483647, 2147483648, 4294967296, 4294967297, 9007199254740991]
  number: [-1, 0, 1e100]
  boolean: [true, false]
  byte: ["", "!", /w==]
  Quantity: ["-1", "0", "1.5", "0.0001", -1m, 1e30, 100Ei, "1.1Gi", a, 1, ""]
  IntOrString: [-1, 0, 65536, "", "1", 0%, 100%, 101%, -1%, Bad_Name!, <a*16>]
  Time: [null, a, "2099-01-01T00:00:00+02:00", "2020-01-01T00:00:00.5Z", "0001-01-01T00:00:00Z"]
  MicroTime: [null, "2020-01-01T00:00:00Z", "2099-01-01T00:00:00.000000+02:00"]
  Duration: [-1s, 0s, a]
places:
- {match: '^ObjectMeta\.generateName$', values: [gen-]}
- {match: '^ObjectMeta\.name$', values: [a, b, a.b, 1a]}
- {match: '^ObjectMeta\.finalizers$', values: [example.test/a, example.test/b, orphan, foregroundDeletion, kubernetes, a]}
- {match: '\.apiVersion$', values: [v1, apps/v1]}
- {match: 'Condition\.status$', values: ["True", "False", Unknown]}
- {match: 'Condition\.(type|reason)$', values: [Ready, A, B]}
- {match: 'SelectorRequirement\.operator$', values: [In, In, NotIn, Exists, DoesNotExist]}
- {match: '(abels|elector)\[.*\]$', values: [a, a, b, ""]}
- {match: '(?i)[.a-z]ports?$', values: [80, 80, 443, 8080]}
- {match: '(CIDRs?|\.cidrs?|\.except|SourceRanges)$', values: [10.1.0.0/16, 10.1.1.0/24, "fd00::/64"]}
- {match: '(IPs?|\.ip|\.nameservers)$', values: [10.1.1.1, 10.1.1.1, 10.1.1.2, "fd00::1"]}
- {match: '\.protocol$', values: [TCP, TCP, UDP, SCTP]}
- {match: '(?i)(path|directory)$', values: [/a, /b, a, a/b]}
- {match: '(?i)url$', values: ["https://127.0.0.1:1/a"]}
- {match: '\.signerName$', values: [example.test/a, kubernetes.io/kube-apiserver-client]}
- {match: '\.kind$', values: [Pod, Node, Deployment]}
