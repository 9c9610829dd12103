# A private-only EKS cluster, its bastion and a Helm release, in one apply, with no NAT gateway.
#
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

# As for a public cluster. kreach adds the route and the login through KUBE_CONFIG_PATH.
provider "helm" {
  kubernetes = {
    host                   = aws_eks_cluster.this.endpoint
    cluster_ca_certificate = base64decode(aws_eks_cluster.this.certificate_authority[0].data)
  }
}

locals {
  name   = "kreach-example"
  region = "eu-west-1"
}

module "bastion" {
  source = "../../ssm-bastion"

  name                 = "${local.name}-bastion"
  vpc_id               = aws_vpc.this.id
  subnet_id            = aws_subnet.private[0].id
  create_vpc_endpoints = true

  cluster_arn               = aws_eks_cluster.this.arn
  cluster_endpoint          = aws_eks_cluster.this.endpoint
  cluster_security_group_id = aws_security_group.api_server.id
}

# An instance is running some time before its agent connects, and Terraform's providers wait less than a minute.
# `kreach check` waits for a bastion that is booting.
resource "terraform_data" "route" {
  triggers_replace = module.bastion.instance_id

  provisioner "local-exec" {
    command = "kreach check"
  }

  depends_on = [module.bastion]
}

resource "helm_release" "hello" {
  name  = "hello"
  chart = "${path.module}/chart"

  # Installed after the bastion works, and uninstalled while it still exists.
  depends_on = [terraform_data.route]
}

output "caller_policy_json" {
  description = "Attach this to whoever else should reach the cluster."
  value       = module.bastion.caller_policy_json
}
