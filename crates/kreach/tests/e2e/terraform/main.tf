terraform {
  required_providers {
    helm = { source = "registry.terraform.io/hashicorp/helm" }
  }
}

variable "namespace" {
  type = string
}

variable "revision" {
  default = 0
}

variable "context" {
  type    = string
  default = null
}

# In each revision after the first, helm waits here until the test lets it go on.
resource "terraform_data" "gate" {
  count            = var.revision > 0 ? 1 : 0
  triggers_replace = var.revision

  provisioner "local-exec" {
    command = "touch waiting; while [ -e closed ]; do sleep 0.1; done"
  }
}

# This one is still being made when Terraform is stopped, and prints more than a pipe holds.
resource "terraform_data" "in_flight" {
  count            = var.revision > 0 ? 1 : 0
  triggers_replace = "in flight ${var.revision}"

  provisioner "local-exec" {
    command = "while :; do seq -f %0200g 50; sleep 0.2; done"
  }
}

resource "helm_release" "hello" {
  name        = "hello"
  namespace   = var.namespace
  chart       = "${path.module}/chart"
  description = "revision ${var.revision}"

  depends_on = [terraform_data.gate]
}
