# A private-only EKS cluster, its relay and a Helm release, in one apply, with no NAT gateway and no bastion.
#
#   kreach relay package -o relay.zip
#   terraform init
#   kreach run --lazy -- terraform apply
#
# The names and the region match kreach.yaml beside this file.

terraform {
  required_providers {
    aws  = { source = "hashicorp/aws", version = "~> 6.0" }
    helm = { source = "hashicorp/helm", version = "~> 3.1" }
  }
}

provider "aws" {
  region = local.region
}

# Empty on purpose: kreach supplies the server, its certificate and the login through KUBE_CONFIG_PATH.
provider "helm" {}

locals {
  name   = "kreach-example"
  region = "eu-west-1"
}

module "relay" {
  source = "../../lambda-relay"

  name    = "${local.name}-relay"
  package = "${path.module}/relay.zip"

  cluster_arn                        = aws_eks_cluster.this.arn
  cluster_endpoint                   = aws_eks_cluster.this.endpoint
  cluster_certificate_authority_data = aws_eks_cluster.this.certificate_authority[0].data
  cluster_security_group_id          = aws_security_group.api_server.id
  vpc_id                             = aws_vpc.this.id
  subnet_ids                         = aws_subnet.private[*].id
}

resource "helm_release" "hello" {
  name  = "hello"
  chart = "${path.module}/chart"

  # Installed after the relay exists, and uninstalled while it still does.
  depends_on = [module.relay]
}

output "caller_policy_json" {
  description = "Attach this to whoever else should reach the cluster."
  value       = module.relay.caller_policy_json
}
