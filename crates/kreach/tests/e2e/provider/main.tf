terraform {
  required_providers {
    kreach     = { source = "kreach/kreach" }
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes" }
    helm       = { source = "registry.terraform.io/hashicorp/helm" }
  }
}

variable "namespace" {
  type = string
}

locals {
  tunnel = ephemeral.kreach_tunnel.prod
}

provider "kubernetes" {
  host                   = local.tunnel.host
  proxy_url              = local.tunnel.proxy_url
  cluster_ca_certificate = local.tunnel.cluster_ca_certificate
  token                  = local.tunnel.token
  client_certificate     = local.tunnel.client_certificate
  client_key             = local.tunnel.client_key
}

provider "helm" {
  kubernetes = {
    host                   = local.tunnel.host
    proxy_url              = local.tunnel.proxy_url
    cluster_ca_certificate = local.tunnel.cluster_ca_certificate
    exec = {
      api_version = local.tunnel.exec.api_version
      # The gate lets a test act after the tunnel has opened and before helm connects.
      command = "gate"
      args    = concat([local.tunnel.exec.command], local.tunnel.exec.args)
      env     = local.tunnel.exec.env
    }
  }
}

resource "kubernetes_config_map_v1" "settings" {
  metadata {
    name      = "settings"
    namespace = var.namespace
  }
}

resource "helm_release" "hello" {
  name      = "hello"
  namespace = var.namespace
  chart     = "${path.module}/chart"
}
