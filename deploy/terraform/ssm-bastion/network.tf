data "aws_vpc" "this" {
  id = var.vpc_id
}

resource "aws_security_group" "bastion" {
  name        = var.name
  description = "The kreach bastion, which admits nothing"
  vpc_id      = var.vpc_id
  tags        = var.tags
}

resource "aws_vpc_security_group_egress_rule" "to_api_server" {
  security_group_id            = aws_security_group.bastion.id
  description                  = "The Kubernetes API server"
  referenced_security_group_id = var.cluster_security_group_id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = var.tags
}

resource "aws_vpc_security_group_ingress_rule" "from_bastion" {
  security_group_id            = var.cluster_security_group_id
  description                  = "The kreach bastion"
  referenced_security_group_id = aws_security_group.bastion.id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = var.tags
}

resource "aws_vpc_security_group_egress_rule" "to_ssm" {
  security_group_id            = aws_security_group.bastion.id
  description                  = "Session Manager"
  referenced_security_group_id = one(aws_security_group.endpoints[*].id)
  cidr_ipv4                    = var.create_vpc_endpoints ? null : "0.0.0.0/0"
  ip_protocol                  = "tcp"
  from_port                    = 443
  to_port                      = 443
  tags                         = var.tags
}

resource "aws_security_group" "endpoints" {
  count = var.create_vpc_endpoints ? 1 : 0

  name        = "${var.name}-endpoints"
  description = "The Session Manager endpoints"
  vpc_id      = var.vpc_id
  tags        = var.tags

  ingress {
    protocol        = "tcp"
    from_port       = 443
    to_port         = 443
    security_groups = [aws_security_group.bastion.id]
    cidr_blocks     = var.vpc_endpoint_clients == null ? data.aws_vpc.this.cidr_block_associations[*].cidr_block : var.vpc_endpoint_clients
  }
}

data "aws_vpc_endpoint_service" "ssm" {
  for_each = toset(var.create_vpc_endpoints ? ["ssm", "ssmmessages"] : [])

  service = each.key
}

resource "aws_vpc_endpoint" "ssm" {
  for_each = data.aws_vpc_endpoint_service.ssm

  vpc_id              = var.vpc_id
  service_name        = each.value.service_name
  vpc_endpoint_type   = "Interface"
  subnet_ids          = [var.subnet_id]
  security_group_ids  = aws_security_group.endpoints[*].id
  private_dns_enabled = true
  tags                = var.tags
}
