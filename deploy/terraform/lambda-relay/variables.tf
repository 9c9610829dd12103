variable "name" {
  description = "Names the function, its role, its security group and its log group."
  type        = string

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{1,64}$", var.name))
    error_message = "The name takes 1 to 64 letters, digits, hyphens and underscores."
  }
}

variable "package" {
  description = "The path of the zip that `kreach relay package` wrote."
  type        = string
}

variable "architecture" {
  description = "The architecture that the package was made for: x86_64 or arm64."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "The architecture is x86_64 or arm64."
  }
}

variable "cluster_arn" {
  description = "The EKS cluster's ARN, so that the caller's policy can allow describing it. Leave it out for other clusters."
  type        = string
  default     = null
}

variable "cluster_endpoint" {
  description = "The API server's URL. The relay talks to nothing else."
  type        = string

  validation {
    condition     = can(regex("^https://[^/@]+/?$", var.cluster_endpoint))
    error_message = "The endpoint has the form https://HOST or https://HOST:PORT."
  }
}

variable "cluster_certificate_authority_data" {
  description = "The API server's CA bundle: PEM in base64, as EKS gives it."
  type        = string
}

variable "cluster_security_group_id" {
  description = "The security group in front of the API server. It gains one rule, which admits the relay."
  type        = string
}

variable "vpc_id" {
  description = "The cluster's VPC."
  type        = string
}

variable "subnet_ids" {
  description = "Subnets that can reach the API server. They need no NAT gateway."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) >= 1 && length(var.subnet_ids) <= 16
    error_message = "Lambda takes 1 to 16 subnets."
  }
}

variable "dual_stack" {
  description = "Let the relay use IPv6 too. Every subnet must then be dual-stack."
  type        = bool
  default     = false
}

variable "reserved_concurrency" {
  description = "The most invocations at once, for all callers together. -1 sets no limit."
  type        = number
  default     = -1
}

variable "log_retention_days" {
  description = "How long to keep the function's log, which holds errors and no request."
  type        = number
  default     = 14
}

variable "permissions_boundary" {
  description = "The ARN of a permissions boundary for the function's role."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for everything that takes them."
  type        = map(string)
  default     = {}
}
