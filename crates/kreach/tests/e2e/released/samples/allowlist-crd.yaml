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
                      nullable: true
                      type: string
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
                              nullable: true
                              type: string
                            vpcTags:
                              additionalProperties:
                                type: string
                              nullable: true
                              type: object
                          type: object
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
                                type: string
                              nullable: true
                              type: array
                            net:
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
                      type: object
                    nodes:
                      default: false
                      description: "The cluster's nodes come from here: for networks whose way out is not a NAT gateway of their own."
                      type: boolean
                    ownNAT:
                      description: The NAT gateways of the target's own network.
                      nullable: true
                      type: object
                  type: object
                type: array
              port:
                description: By default the load balancer's only listener, or else 6443. EKS always uses 443.
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
              target:
                description: What stands in front of the endpoint. Give exactly one.
                properties:
                  aws:
                    description: "A security group: by id, by tags or by its load balancer."
                    nullable: true
                    properties:
                      loadBalancer:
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
                        nullable: true
                        type: string
                      securityGroupTags:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                  clusterAPI:
                    description: >-
                      A Cluster API infrastructure object, which gives the network, the load balancer
                      and the credentials.
                    nullable: true
                    properties:
                      kind:
                        description: OscCluster or AWSCluster.
                        type: string
                      maxRules:
                        description: The group's quota of inbound rules.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      name:
                        type: string
                      namespace:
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
                  outscale:
                    description: "A security group: by id, by tags or by its load balancer."
                    nullable: true
                    properties:
                      loadBalancer:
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
                        nullable: true
                        type: string
                      securityGroupTags:
                        additionalProperties:
                          type: string
                        nullable: true
                        type: object
                    type: object
                type: object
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
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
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
