---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: iamidentitymappings.iamauthenticator.k8s.aws
spec:
  group: iamauthenticator.k8s.aws
  names:
    categories:
    - kreach
    kind: IAMIdentityMapping
    plural: iamidentitymappings
    singular: iamidentitymapping
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.canonicalARN
      name: ARN
      type: string
    - jsonPath: .spec.username
      name: Username
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Lets an IAM principal log in to the cluster.
        properties:
          spec:
            description: >-
              Maps one IAM principal to a Kubernetes user. Give exactly one of arn, rolearn
              and userarn.
            properties:
              accessPolicies:
                description: EKS access policies. They need access entries.
                items:
                  properties:
                    namespaces:
                      description: Where it applies; a name may end in `*`. Leave it out for the whole cluster.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    policy:
                      description: A name such as AmazonEKSViewPolicy, or the policy's ARN.
                      pattern: ^(arn:.*:cluster-access-policy/)?[A-Za-z0-9]+$
                      type: string
                  required:
                  - policy
                  type: object
                nullable: true
                type: array
              arn:
                description: A role or a user. A role may be given with its path.
                maxLength: 2048
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    write the ARN of a role or user, such as arn:aws:iam::123456789012:role/NAME,
                    with a 12-digit account id
                  optionalOldSelf: true
                  rule: >-
                    (self.matches(r'(?i)^\s*(arn:aws[a-z-]*:(iam::[0-9]{12}:(root|(role|user)/([!-~]*/)?[\w+=,.@-]{1,64})|sts::[0-9]{12}:(federated-user/[\w+=,.@-]{1,64}|assumed-role/[!-~]+)))?\s*$')) || (oldSelf.hasValue() && oldSelf.value() == self)
                - message: >-
                    a mapping cannot single out a session; write the role's ARN if you mean
                    everyone who can assume it
                  optionalOldSelf: true
                  rule: >-
                    (!self.matches('(?i):assumed-role/.*/')) || (oldSelf.hasValue() &&
                    oldSelf.value() == self)
              groups:
                description: The Kubernetes groups.
                items:
                  maxLength: 1024
                  pattern: ^[^\x00-\x1f\x7f]*$
                  type: string
                maxItems: 256
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: >-
                    the placeholders are AccountID, AccessKeyID, SessionName, SessionNameRaw,
                    EC2PrivateDNSName, each in double braces
                  optionalOldSelf: true
                  rule: >-
                    (self.all(group,
                    group.matches(r'^([^{]|\{[^{]|\{\{(AccountID|AccessKeyID|SessionName|SessionNameRaw|EC2PrivateDNSName)\}\})*\{?$'))) || (oldSelf.hasValue() &&
                    oldSelf.value() == self)
                - message: >-
                    Kubernetes' groups are system:masters, system:nodes and system:bootstrappers,
                    each with an s
                  optionalOldSelf: true
                  rule: >-
                    (self.all(group, !(group in ['system:master', 'system:node',
                    'system:bootstrapper']))) || (oldSelf.hasValue() && oldSelf.value() == self)
              rolearn:
                description: Another name for arn.
                maxLength: 2048
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    write the ARN of a role or user, such as arn:aws:iam::123456789012:role/NAME,
                    with a 12-digit account id
                  optionalOldSelf: true
                  rule: >-
                    (self.matches(r'(?i)^\s*(arn:aws[a-z-]*:(iam::[0-9]{12}:(root|(role|user)/([!-~]*/)?[\w+=,.@-]{1,64})|sts::[0-9]{12}:(federated-user/[\w+=,.@-]{1,64}|assumed-role/[!-~]+)))?\s*$')) || (oldSelf.hasValue() && oldSelf.value() == self)
                - message: >-
                    a mapping cannot single out a session; write the role's ARN if you mean
                    everyone who can assume it
                  optionalOldSelf: true
                  rule: >-
                    (!self.matches('(?i):assumed-role/.*/')) || (oldSelf.hasValue() &&
                    oldSelf.value() == self)
              userarn:
                description: Another name for arn.
                maxLength: 2048
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    write the ARN of a role or user, such as arn:aws:iam::123456789012:role/NAME,
                    with a 12-digit account id
                  optionalOldSelf: true
                  rule: >-
                    (self.matches(r'(?i)^\s*(arn:aws[a-z-]*:(iam::[0-9]{12}:(root|(role|user)/([!-~]*/)?[\w+=,.@-]{1,64})|sts::[0-9]{12}:(federated-user/[\w+=,.@-]{1,64}|assumed-role/[!-~]+)))?\s*$')) || (oldSelf.hasValue() && oldSelf.value() == self)
                - message: >-
                    a mapping cannot single out a session; write the role's ARN if you mean
                    everyone who can assume it
                  optionalOldSelf: true
                  rule: >-
                    (!self.matches('(?i):assumed-role/.*/')) || (oldSelf.hasValue() &&
                    oldSelf.value() == self)
              username:
                description: The Kubernetes user. It may hold placeholders such as {{SessionName}}.
                maxLength: 1024
                nullable: true
                pattern: ^[^\x00-\x1f\x7f]*$
                type: string
                x-kubernetes-validations:
                - message: >-
                    the placeholders are AccountID, AccessKeyID, SessionName, SessionNameRaw,
                    EC2PrivateDNSName, each in double braces
                  optionalOldSelf: true
                  rule: >-
                    (self.matches(r'^([^{]|\{[^{]|\{\{(AccountID|AccessKeyID|SessionName|SessionNameRaw|EC2PrivateDNSName)\}\})*\{?$')) || (oldSelf.hasValue() && oldSelf.value() == self)
            type: object
            x-kubernetes-validations:
            - message: give exactly one of arn, rolearn and userarn
              optionalOldSelf: true
              rule: >-
                ([has(self.arn) && self.arn != '', has(self.rolearn) && self.rolearn != '',
                has(self.userarn) && self.userarn != ''].exists_one(given, given)) ||
                (oldSelf.hasValue() && oldSelf.value() == self)
            - message: a node's username needs the group system:nodes
              optionalOldSelf: true
              rule: >-
                (!has(self.username) || !self.username.startsWith('system:node:') ||
                (has(self.groups) && 'system:nodes' in self.groups)) || (oldSelf.hasValue() &&
                oldSelf.value() == self)
          status:
            nullable: true
            properties:
              appliedGeneration:
                description: The last generation that was in effect.
                format: int64
                nullable: true
                type: integer
              canonicalARN:
                description: The principal, in the form that logins are matched by.
                nullable: true
                type: string
              conditions:
                default: []
                description: Ready is True while the mapping is in effect.
                items:
                  description: One aspect of this resource's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason, as a sentence.
                      type: string
                    observedGeneration:
                      description: The generation that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: The reason, in CamelCase.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        title: IAMIdentityMapping
        type: object
        x-kubernetes-validations:
        - message: give a spec
          optionalOldSelf: true
          rule: has(self.spec) || (oldSelf.hasValue() && !has(oldSelf.value().spec))
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apiallowlists.kreach.dev
spec:
  group: kreach.dev
  names:
    kind: APIAllowlist
    plural: apiallowlists
    singular: apiallowlist
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.target
      name: Target
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The source ranges that may connect to a Kubernetes API endpoint.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: Who may connect to a Kubernetes API endpoint.
            properties:
              exclusive:
                default: false
                description: Also remove the ranges on this port that others made.
                type: boolean
              from:
                items:
                  description: Give exactly one of cidr, ownNAT and nat.
                  properties:
                    cidr:
                      description: A range, or one address.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must be an address or a CIDR, such as 198.51.100.7, 198.51.100.0/24 or
                          2001:db8::/48
                        rule: >-
                          self.trim().matches('^((25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])([.](25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])){3}(/(3[0-2]|[0-2]?[0-9]))?|([0-9a-fA-F]{0,4}:){2,8}[0-9a-fA-F.]*(/(12[0-8]|1[01][0-9]|0?[0-9]?[0-9]))?)$')
                      - message: >-
                          the prefix is far shorter than the address; write /32 for one address, or the
                          network's own
                        rule: "!self.trim().matches('^[0-9]+[.][0-9]+[.][0-9.]*[1-9][0-9.]*/(1[0-5]|[0-9])$|:[0:]*[1-9a-fA-F][0-9a-fA-F:]*/(1[0-6]|[0-9])$') || self.trim().matches('^(10[.].*/([89]|1[0-5])|172[.].*/1[2-5])$')"
                    description:
                      nullable: true
                      type: string
                    nat:
                      description: The NAT gateways of another network. Give exactly one cloud.
                      nullable: true
                      properties:
                        aws:
                          description: Gateways that match everything given.
                          nullable: true
                          properties:
                            gatewayTags:
                              additionalProperties:
                                type: string
                              nullable: true
                              type: object
                            gateways:
                              items:
                                minLength: 1
                                type: string
                              nullable: true
                              type: array
                            profile:
                              nullable: true
                              type: string
                            region:
                              nullable: true
                              type: string
                            roleARN:
                              nullable: true
                              type: string
                            vpc:
                              minLength: 1
                              nullable: true
                              type: string
                            vpcTags:
                              additionalProperties:
                                type: string
                              nullable: true
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: give vpc, vpcTags, gateways or gatewayTags
                            rule: >-
                              has(self.vpc) && size(self.vpc) > 0 || has(self.vpcTags) && size(self.vpcTags)
                              > 0 || has(self.gateways) && size(self.gateways) > 0 || has(self.gatewayTags) &&
                              size(self.gatewayTags) > 0
                        outscale:
                          description: NAT services that match everything given.
                          nullable: true
                          properties:
                            gatewayTags:
                              additionalProperties:
                                type: string
                              nullable: true
                              type: object
                            gateways:
                              items:
                                minLength: 1
                                type: string
                              nullable: true
                              type: array
                            net:
                              minLength: 1
                              nullable: true
                              type: string
                            netTags:
                              additionalProperties:
                                type: string
                              nullable: true
                              type: object
                            profile:
                              nullable: true
                              type: string
                            region:
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: give net, netTags, gateways or gatewayTags
                            rule: >-
                              has(self.net) && size(self.net) > 0 || has(self.netTags) && size(self.netTags)
                              > 0 || has(self.gateways) && size(self.gateways) > 0 || has(self.gatewayTags) &&
                              size(self.gatewayTags) > 0
                      type: object
                      x-kubernetes-validations:
                      - message: nat takes exactly one of aws and outscale
                        rule: "[has(self.aws), has(self.outscale)].exists_one(given, given)"
                    nodes:
                      default: false
                      description: "The cluster's nodes come from here: for networks whose way out is not a NAT gateway of their own."
                      type: boolean
                    ownNAT:
                      description: The NAT gateways of the target's own network.
                      nullable: true
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: "give exactly one of cidr, `ownNAT: {}` and nat"
                    rule: "[has(self.cidr), has(self.ownNAT), has(self.nat)].exists_one(given, given)"
                maxItems: 1000
                minItems: 1
                type: array
              port:
                description: |-
                  By default the load balancer's only listener, or else 6443 unless the group's rules suggest another. EKS,
                  AKS and GKE always use 443.
                format: uint16
                maximum: 65535.0
                minimum: 1.0
                nullable: true
                type: integer
              target:
                description: What stands in front of the endpoint. Give exactly one.
                properties:
                  aks:
                    description: The authorized IP ranges of an AKS cluster.
                    nullable: true
                    properties:
                      name:
                        minLength: 1
                        type: string
                      resourceGroup:
                        minLength: 1
                        type: string
                      subscription:
                        description: By default that of the login.
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - name
                    - resourceGroup
                    type: object
                  aws:
                    description: "A security group: by id, by tags or by its load balancer."
                    nullable: true
                    properties:
                      loadBalancer:
                        minLength: 1
                        nullable: true
                        type: string
                      maxRules:
                        description: >-
                          The group's quota of inbound rules. By default 60 on AWS, and what Outscale
                          reports.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      profile:
                        nullable: true
                        type: string
                      region:
                        nullable: true
                        type: string
                      roleARN:
                        description: AWS only.
                        nullable: true
                        type: string
                      securityGroup:
                        minLength: 1
                        nullable: true
                        type: string
                      securityGroupTags:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: give securityGroup, securityGroupTags or loadBalancer
                      rule: >-
                        has(self.securityGroup) && size(self.securityGroup) > 0 ||
                        has(self.securityGroupTags) && size(self.securityGroupTags) > 0 || has(self.loadBalancer) &&
                        size(self.loadBalancer) > 0
                  clusterAPI:
                    description: >-
                      A Cluster API infrastructure object, which gives the network, the load balancer
                      and the credentials.
                    nullable: true
                    properties:
                      kind:
                        description: OscCluster or AWSCluster.
                        enum:
                        - OscCluster
                        - AWSCluster
                        type: string
                      maxRules:
                        description: The group's quota of inbound rules.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      name:
                        minLength: 1
                        type: string
                      namespace:
                        minLength: 1
                        type: string
                    required:
                    - kind
                    - name
                    - namespace
                    type: object
                  eks:
                    description: The public endpoint of an EKS cluster.
                    nullable: true
                    properties:
                      name:
                        minLength: 1
                        type: string
                      profile:
                        nullable: true
                        type: string
                      region:
                        nullable: true
                        type: string
                      roleARN:
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  gke:
                    description: The authorized networks of a GKE cluster.
                    nullable: true
                    properties:
                      location:
                        description: Its region or zone.
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                      project:
                        description: By default that of the login.
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - location
                    - name
                    type: object
                  outscale:
                    description: "A security group: by id, by tags or by its load balancer."
                    nullable: true
                    properties:
                      loadBalancer:
                        minLength: 1
                        nullable: true
                        type: string
                      maxRules:
                        description: >-
                          The group's quota of inbound rules. By default 60 on AWS, and what Outscale
                          reports.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      profile:
                        nullable: true
                        type: string
                      region:
                        nullable: true
                        type: string
                      roleARN:
                        description: AWS only.
                        nullable: true
                        type: string
                      securityGroup:
                        minLength: 1
                        nullable: true
                        type: string
                      securityGroupTags:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: give securityGroup, securityGroupTags or loadBalancer
                      rule: >-
                        has(self.securityGroup) && size(self.securityGroup) > 0 ||
                        has(self.securityGroupTags) && size(self.securityGroupTags) > 0 || has(self.loadBalancer) &&
                        size(self.loadBalancer) > 0
                type: object
                x-kubernetes-validations:
                - message: give exactly one of aws, outscale, eks, aks, gke and clusterAPI
                  rule: "[has(self.aws), has(self.outscale), has(self.eks), has(self.aks), has(self.gke), has(self.clusterAPI)].exists_one(given, given)"
                - message: Outscale has no roleARN; use profile
                  rule: "!has(self.outscale) || !has(self.outscale.roleARN)"
            required:
            - from
            - target
            type: object
          status:
            nullable: true
            properties:
              admitted:
                default: []
                description: What the port admitted when it was last read, and why.
                items:
                  properties:
                    source:
                      type: string
                    why:
                      type: string
                  required:
                  - source
                  - why
                  type: object
                type: array
              conditions:
                default: []
                items:
                  description: One aspect of this resource's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The reason, as a sentence.
                      type: string
                    observedGeneration:
                      description: The generation that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: The reason, in CamelCase.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              target:
                default: ""
                type: string
              warnings:
                default: []
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Allowlist
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kreach-operator
  labels:
    app.kubernetes.io/name: kreach
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kreach-operator
  labels:
    app.kubernetes.io/name: kreach
rules:
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - iamauthenticator.k8s.aws
  resources:
  - iamidentitymappings
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - iamauthenticator.k8s.aws
  resources:
  - iamidentitymappings/status
  verbs:
  - patch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  resourceNames:
  - iamidentitymappings.iamauthenticator.k8s.aws
  verbs:
  - get
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  - clusterrolebindings
  verbs:
  - list
- apiGroups:
  - kreach.dev
  resources:
  - apiallowlists
  verbs:
  - list
  - watch
- apiGroups:
  - kreach.dev
  resources:
  - apiallowlists/status
  verbs:
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - kreach-operator
  verbs:
  - get
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  resourceNames:
  - aws-auth
  verbs:
  - get
  - list
  - watch
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - controllerrevisions
  verbs:
  - list
  - create
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kreach-operator
  labels:
    app.kubernetes.io/name: kreach
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kreach-operator
subjects:
- kind: ServiceAccount
  name: kreach-operator
  namespace: kube-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kreach-operator
  labels:
    app.kubernetes.io/name: kreach
  namespace: kube-system
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app: kreach-operator
  template:
    metadata:
      labels:
        app: kreach-operator
    spec:
      serviceAccountName: kreach-operator
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app: kreach-operator
      containers:
      - name: operator
        image: kreach:0.2.0
        command:
        - kreach
        - operator
        args: []
        ports:
        - name: http
          containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: 8080
          periodSeconds: 10
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
          limits:
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
