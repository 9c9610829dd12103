resource "aws_iam_role" "bastion" {
  name                 = var.name
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

# Less than AmazonSSMManagedInstanceCore, which can also read every parameter in the account.
resource "aws_iam_role_policy" "agent" {
  name = "session-manager"
  role = aws_iam_role.bastion.id

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Resource = "*"
      Action = [
        "ssm:UpdateInstanceInformation",
        "ssmmessages:CreateControlChannel",
        "ssmmessages:CreateDataChannel",
        "ssmmessages:OpenControlChannel",
        "ssmmessages:OpenDataChannel",
      ]
    }]
  })
}

resource "aws_iam_instance_profile" "bastion" {
  name = var.name
  role = aws_iam_role.bastion.name
  tags = var.tags
}

locals {
  sessions = "arn:${data.aws_partition.current.partition}:ssm:${data.aws_region.current.region}:${data.aws_caller_identity.current.account_id}:session/*"

  wake_statements = [
    for arn in [aws_instance.bastion.arn] :
    { Sid = "WakeTheBastion", Effect = "Allow", Action = "ec2:StartInstances", Resource = arn } if var.idle_minutes > 0
  ]

  caller_policy = {
    Version = "2012-10-17"
    Statement = concat(local.wake_statements, [
      { Sid = "FindTheCluster", Effect = "Allow", Action = "eks:DescribeCluster", Resource = var.cluster_arn },
      { Sid = "FindTheBastion", Effect = "Allow", Action = "ec2:DescribeInstances", Resource = "*" },
      {
        Sid      = "ReachOnlyTheApiServer"
        Effect   = "Allow"
        Action   = "ssm:StartSession"
        Resource = [aws_instance.bastion.arn, aws_ssm_document.api_server.arn]
        # Without this, the right to the instance is also the right to a shell on it.
        Condition = { BoolIfExists = { "ssm:SessionDocumentAccessCheck" = "true" } }
      },
      { Sid = "OpenSessions", Effect = "Allow", Action = "ssmmessages:OpenDataChannel", Resource = local.sessions },
      {
        Sid       = "ResumeAndEndOwnSessions"
        Effect    = "Allow"
        Action    = ["ssm:ResumeSession", "ssm:TerminateSession"]
        Resource  = local.sessions
        Condition = { StringLike = { "ssm:resourceTag/aws:ssmmessages:session-id" = "$${aws:userid}*" } }
      },
    ])
  }
}
