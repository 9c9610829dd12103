terraform {
  required_providers {
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes" }
  }
}

variable "namespace" {
  type = string
}

variable "config_maps" {
  type = number
}

resource "kubernetes_config_map_v1" "many" {
  count = var.config_maps
  metadata {
    name      = "settings-${count.index}"
    namespace = var.namespace
  }
  data = { position = count.index }
}
