# Maps a role in the apply that creates a private-only EKS cluster.
#
# kreach changes only the entries that it owns, so those that EKS adds for node groups stay. The kubernetes provider's
# resources would replace the whole of mapRoles.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

variable "name" {
  description = "The cluster's name."
  type        = string
}

variable "cluster_role_arn" {
  description = "The role that the control plane runs as."
  type        = string
}

variable "subnet_ids" {
  description = "Private subnets in two zones."
  type        = list(string)
}

variable "via" {
  description = "The hop that reaches those subnets, such as ssh://ops@bastion or ssm://i-0abc."
  type        = string
}

variable "roles" {
  description = "The Kubernetes user and groups of each role, by the role's ARN."
  type        = map(object({ username = string, groups = list(string) }))
}

resource "aws_eks_cluster" "this" {
  name     = var.name
  role_arn = var.cluster_role_arn

  vpc_config {
    subnet_ids              = var.subnet_ids
    endpoint_private_access = true
    endpoint_public_access  = false
  }
}

locals {
  mappings = jsonencode({
    kind = "List"
    items = [for arn, login in var.roles : {
      apiVersion = "iamauthenticator.k8s.aws/v1alpha1"
      kind       = "IAMIdentityMapping"
      spec       = merge(login, { arn = arn })
    }]
  })
}

# Runs for a new cluster and whenever the mappings change. A role that leaves var.roles loses its entry.
resource "terraform_data" "identity" {
  triggers_replace = [aws_eks_cluster.this.endpoint, local.mappings]

  provisioner "local-exec" {
    # Values go through the environment, so that the shell never reads them as code.
    command = "printf %s \"$MAPPINGS\" | kreach identity apply --eks \"$CLUSTER\" --via \"$VIA\" --owner terraform --yes -f -"
    environment = {
      MAPPINGS   = local.mappings
      CLUSTER    = aws_eks_cluster.this.name
      AWS_REGION = aws_eks_cluster.this.region
      VIA        = var.via
    }
  }
}
