# The function's role, which has no rights in the cluster, and the policy that its callers need.

locals {
  network_actions = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
  ]
}

resource "aws_iam_role" "relay" {
  name                 = var.name
  description          = "Lets Lambda attach the kreach relay to a VPC"
  assume_role_policy   = data.aws_iam_policy_document.trust.json
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
}

resource "aws_iam_role_policy" "relay" {
  name   = "relay"
  role   = aws_iam_role.relay.id
  policy = data.aws_iam_policy_document.relay.json
}

data "aws_iam_policy_document" "trust" {
  statement {
    actions = ["sts:AssumeRole"]

    principals {
      type        = "Service"
      identifiers = ["lambda.amazonaws.com"]
    }
  }
}

data "aws_iam_policy_document" "relay" {
  statement {
    sid       = "LambdaManagesInterfaces"
    actions   = local.network_actions
    resources = ["*"]
  }

  # This key is present only in calls that a function's own code makes.
  statement {
    sid       = "TheCodeDoesNot"
    effect    = "Deny"
    actions   = local.network_actions
    resources = ["*"]

    condition {
      test     = "Null"
      variable = "lambda:SourceFunctionArn"
      values   = ["false"]
    }
  }

  statement {
    sid       = "WriteOwnLog"
    actions   = ["logs:CreateLogStream", "logs:PutLogEvents"]
    resources = ["${aws_cloudwatch_log_group.relay.arn}:*"]
  }
}

data "aws_iam_policy_document" "caller" {
  statement {
    sid       = "InvokeTheRelay"
    actions   = ["lambda:InvokeFunction"]
    resources = [aws_lambda_function.relay.arn]
  }

  dynamic "statement" {
    for_each = var.cluster_arn[*]

    content {
      sid       = "FindTheCluster"
      actions   = ["eks:DescribeCluster"]
      resources = [statement.value]
    }
  }
}
