# The function, and its way to the API server.

locals {
  api_port = try(tonumber(regex(":([0-9]+)/?$", var.cluster_endpoint)[0]), 443)
}

resource "aws_lambda_function" "relay" {
  function_name = var.name
  description   = "Carries kreach's requests to a private Kubernetes API server"
  role          = aws_iam_role.relay.arn
  tags          = var.tags

  filename         = var.package
  source_code_hash = filebase64sha256(var.package)
  runtime          = "provided.al2023"
  handler          = "bootstrap"
  architectures    = [var.architecture]

  # The relay needs far less memory, but Lambda gives CPU in proportion to it.
  memory_size                    = 256
  timeout                        = 900
  reserved_concurrent_executions = var.reserved_concurrency

  environment {
    variables = {
      KREACH_ENDPOINT = var.cluster_endpoint
      KREACH_CA       = var.cluster_certificate_authority_data
    }
  }

  vpc_config {
    subnet_ids                  = var.subnet_ids
    security_group_ids          = [aws_security_group.relay.id]
    ipv6_allowed_for_dual_stack = var.dual_stack
  }

  # Whatever depends on the function then has a working route from before it is created until after it is destroyed.
  depends_on = [
    aws_vpc_security_group_egress_rule.to_api_server,
    aws_vpc_security_group_ingress_rule.from_relay,
  ]
}

resource "aws_security_group" "relay" {
  name        = var.name
  description = "kreach relay: no ingress, and egress to the API server only"
  vpc_id      = var.vpc_id
  tags        = var.tags

  # Lambda removes its network interfaces with the function's role, up to 20 minutes after the function has gone.
  # Deleting this group waits for that, so the role's policy must outlive the group.
  depends_on = [aws_iam_role_policy.relay]

  timeouts {
    delete = "45m"
  }
}

resource "aws_vpc_security_group_egress_rule" "to_api_server" {
  description                  = "To the Kubernetes API server"
  security_group_id            = aws_security_group.relay.id
  referenced_security_group_id = var.cluster_security_group_id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = var.tags
}

resource "aws_vpc_security_group_ingress_rule" "from_relay" {
  description                  = "From the kreach relay ${var.name}"
  security_group_id            = var.cluster_security_group_id
  referenced_security_group_id = aws_security_group.relay.id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = var.tags
}

resource "aws_cloudwatch_log_group" "relay" {
  name              = "/aws/lambda/${var.name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}
