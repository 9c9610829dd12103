terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
    helm       = { source = "hashicorp/helm" }
  }
}

variable "cluster" {
  type = object({ endpoint = string, ca = string, token = string })
}

# Stands for the cluster and its bastion: the test makes both appear while this is being created.
resource "terraform_data" "cluster" {
  input = var.cluster

  provisioner "local-exec" {
    command = "echo creating; until [ -e created ]; do sleep 0.1; done"
  }
}

provider "kubernetes" {
  host                   = terraform_data.cluster.output.endpoint
  cluster_ca_certificate = base64decode(terraform_data.cluster.output.ca)
  token                  = terraform_data.cluster.output.token
}

provider "helm" {
  kubernetes = {
    host                   = terraform_data.cluster.output.endpoint
    cluster_ca_certificate = base64decode(terraform_data.cluster.output.ca)
  }
}

resource "kubernetes_config_map_v1" "aws_auth" {
  metadata {
    name      = "aws-auth"
    namespace = "kube-system"
  }
  data = { mapRoles = yamlencode([{ rolearn = "arn:aws:iam::123456789012:role/nodes", username = "node" }]) }
}

resource "helm_release" "hello" {
  name  = "hello"
  chart = "${path.module}/chart"
}
