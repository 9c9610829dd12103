variable "revision" {
  default = 1
}

# Stands for the cluster and its bastion or relay: its id is unknown until apply.
resource "terraform_data" "route" {
  input = var.revision

  provisioner "local-exec" {
    command = "echo creating; until [ -e created ]; do sleep 0.1; done"
  }
}

locals {
  entry = terraform_data.route.id != "" ? yamldecode(file("kreach.yaml")).clusters.prod : null
}

ephemeral "kreach_tunnel" "prod" {
  eks           = try(local.entry.eks, null)
  via           = local.entry.via
  route_timeout = "8s"
  wait_seconds  = 60
}
