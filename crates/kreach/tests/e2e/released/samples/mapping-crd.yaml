# The CRD as kreach 0.1.0 installs it, with no rules and in the category `all`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: iamidentitymappings.iamauthenticator.k8s.aws
spec:
  group: iamauthenticator.k8s.aws
  names:
    categories:
    - all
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
                      nullable: true
                      type: array
                    policy:
                      description: A name such as AmazonEKSViewPolicy, or the policy's ARN.
                      type: string
                  required:
                  - policy
                  type: object
                nullable: true
                type: array
              arn:
                description: A role or a user. A role may be given with its path, or as one of its sessions.
                nullable: true
                type: string
              groups:
                description: The Kubernetes groups.
                items:
                  type: string
                nullable: true
                type: array
              rolearn:
                description: Another name for arn.
                nullable: true
                type: string
              userarn:
                description: Another name for arn.
                nullable: true
                type: string
              username:
                description: The Kubernetes user. It may hold placeholders such as {{SessionName}}.
                nullable: true
                type: string
            type: object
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
            type: object
        title: IAMIdentityMapping
        type: object
    served: true
    storage: true
    subresources:
      status: {}
