image:
  # Required, because the image is published nowhere. Push it to a registry that your nodes can pull from.
  repository: ""
  # By default, the chart's version.
  tag: ""
imagePullSecrets: []

# Options of `kreach operator`, such as --eks=prod or --dry-run.
args: []
# Gives the rights that allowlists with a clusterAPI target need, which include reading Secrets.
clusterAPI: false
# The container's variables, as in a pod, such as AWS_REGION.
env: []
# For IRSA, set eks.amazonaws.com/role-arn here.
serviceAccountAnnotations: {}

replicas: 2
# These are merged with the operator's own.
resources: {}
nodeSelector: {}
tolerations: []
