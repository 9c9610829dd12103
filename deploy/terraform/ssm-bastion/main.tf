# An instance that nothing can connect to. Its agent calls out to Session Manager, which carries kreach's connections.

data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

data "aws_ssm_parameter" "ami" {
  count = var.ami_id == null ? 1 : 0

  name = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-arm64"
}

locals {
  api_server = regex("^https://(?P<host>[^:/]+)(?::(?P<port>[0-9]+))?", var.cluster_endpoint)
  api_port   = coalesce(local.api_server.port, "443")
}

resource "aws_instance" "bastion" {
  ami                         = var.ami_id == null ? data.aws_ssm_parameter.ami[0].insecure_value : var.ami_id
  instance_type               = var.instance_type
  subnet_id                   = var.subnet_id
  vpc_security_group_ids      = [aws_security_group.bastion.id]
  iam_instance_profile        = aws_iam_instance_profile.bastion.name
  associate_public_ip_address = false
  user_data                   = var.idle_minutes == 0 ? null : replace(file("${path.module}/stop-when-idle.sh"), "IDLE_MINUTES", var.idle_minutes)
  tags                        = merge(var.tags, { Name = var.name })

  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  root_block_device {
    encrypted   = true
    volume_type = "gp3"
    volume_size = var.volume_size
  }

  # An agent that starts before it can reach Session Manager backs off for minutes.
  depends_on = [aws_iam_role_policy.agent, aws_vpc_endpoint.ssm, aws_vpc_security_group_egress_rule.to_ssm]

  lifecycle {
    # A new image must not replace the bastion in the middle of an apply that runs through it. Use -replace for that.
    ignore_changes = [ami]
  }
}

# IAM cannot see a session's host or port, so only a document can limit where sessions lead.
resource "aws_ssm_document" "api_server" {
  name          = var.name
  document_type = "Session"
  tags          = var.tags

  content = jsonencode({
    schemaVersion = "1.0"
    description   = "Forwards a port to one Kubernetes API server"
    sessionType   = "Port"
    properties    = { type = "LocalPortForwarding", host = local.api_server.host, portNumber = local.api_port }
  })
}
