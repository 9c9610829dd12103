variable "name" {
  description = "Names everything made here, and is the instance's Name tag, by which kreach.yaml finds it."
  type        = string
}

variable "vpc_id" {
  description = "The cluster's VPC."
  type        = string
}

variable "subnet_id" {
  description = "A private subnet of that VPC."
  type        = string
}

variable "cluster_arn" {
  description = "The EKS cluster, for the caller's policy."
  type        = string
}

variable "cluster_endpoint" {
  description = "The API server's URL: the only place that the session document leads to."
  type        = string

  validation {
    condition     = can(regex("^https://[^:/]+(:[0-9]+)?/?$", var.cluster_endpoint))
    error_message = "Give the endpoint as EKS does: https://HOST."
  }
}

variable "cluster_security_group_id" {
  description = "A security group of the API server. A rule that admits the bastion is added to it."
  type        = string
}

variable "create_vpc_endpoints" {
  description = "Make the ssm and ssmmessages endpoints. Needed unless the subnet has a NAT gateway or the VPC has them already."
  type        = bool
  default     = false
}

variable "vpc_endpoint_clients" {
  description = "Other ranges that may use those endpoints. Their private DNS sends the whole VPC's SSM traffic to them, so the default is the VPC."
  type        = list(string)
  default     = null
}

variable "instance_type" {
  description = "An arm64 type, unless ami_id says otherwise."
  type        = string
  default     = "t4g.micro"
}

variable "ami_id" {
  description = "An image with the SSM agent. The default is the latest Amazon Linux 2023 for arm64."
  type        = string
  default     = null
}

variable "volume_size" {
  description = "The root volume in GiB, no smaller than the image's."
  type        = number
  default     = 8
}

variable "idle_minutes" {
  description = "The bastion stops itself after this long with no session; give the hop `wake: true`. With 0 it never does. It is read at the first boot, so use -replace to change it."
  type        = number
  default     = 0

  validation {
    condition     = var.idle_minutes >= 0 && floor(var.idle_minutes) == var.idle_minutes
    error_message = "Give a whole number of minutes."
  }
}

variable "permissions_boundary" {
  description = "The ARN of a permissions boundary for the instance's role."
  type        = string
  default     = null
}

variable "tags" {
  description = "Added to everything made here."
  type        = map(string)
  default     = {}
}
