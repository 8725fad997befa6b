# docs/kubernetes.md explains these.

image:
  repository: localhost/mayfly
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# A replica's capacity follows its memory limit, and every VM stays within these.
resources:
  requests: {cpu: 500m, memory: 3Gi}
  limits: {cpu: "4", memory: 3Gi}

# A device plugin's resources for /dev/kvm and /dev/net/tun, such as {devic.es/kvm: 1, devic.es/tun: 1}.
# With them the pods run as uid 1000 with no capability. Without them they are privileged.
devices: {}

tls:
  enabled: true
  secretName: ""  # with tls.crt and tls.key; if empty, the chart makes RELEASE-tls, which has ca.crt too
  names: []       # further host names for the certificate that it makes

service:
  type: ClusterIP
  annotations: {}

# The tenant "default", whose key is in the Secret RELEASE-key. Quotas count on each replica.
defaultTenant:
  max_sandboxes: 4096
  max_requests: 4096
  all_images: true
  ceilings: {cpus: 8, memory: 8G, disk: 32G, timeout: 24h, allow_hosts: ["@internet"]}

# A Secret whose tenants.json is an array of further tenants. A change to it needs no restart.
tenantsSecret: ""

# A Secret of the type kubernetes.io/dockerconfigjson, for the registries in pool.pull_from.
registrySecret: ""

# The pool's configuration.
pool:
  max_sandboxes: 4096
  max_memory: auto
  queue_timeout: 250ms
  warm: [{count: 2}]
  pull_from: []

# No sandbox reaches these. The chart adds the nodes' addresses, their pods' ranges, the Services' ranges and the
# API server, if it may look them up.
clusterRanges: []
discoverRanges: true

# How long live sandboxes may go on after their replica was told to stop.
drainSeconds: 900

# How long a new replica waits until it takes sandboxes. It must be longer than the cluster's DNS keeps an answer.
joinSeconds: 35

# A volume for each replica's images, checkpoints and logs. With it, a stop pauses the sandboxes and a start resumes them.
persistence:
  enabled: false
  size: 100Gi
  storageClass: ""

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  clients: []      # who may reach the API, as a rule's `from`; if empty, anyone
  extraEgress: []  # rules for a registry or a proxy at a private address

serviceMonitor:
  enabled: false
  labels: {}

# It needs an adapter that serves the metric mayfly_capacity_used_percent.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetPercent: 70

nodeSelector: {}
tolerations: []
podAnnotations: {}
priorityClassName: ""
