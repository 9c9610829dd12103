# A VPC with no way in or out, and an EKS control plane in it. Whoever applies this becomes its administrator.

data "aws_partition" "current" {}

resource "aws_vpc" "this" {
  cidr_block = "10.0.0.0/16"

  # The private endpoint's name resolves only with both.
  enable_dns_hostnames = true
  enable_dns_support   = true
}

resource "aws_subnet" "private" {
  count = 2

  vpc_id            = aws_vpc.this.id
  cidr_block        = cidrsubnet(aws_vpc.this.cidr_block, 8, count.index)
  availability_zone = "${local.region}${["a", "b"][count.index]}"
}

resource "aws_security_group" "api_server" {
  name        = "${local.name}-api-server"
  description = "Who may reach the Kubernetes API server"
  vpc_id      = aws_vpc.this.id
}

resource "aws_iam_role" "cluster" {
  name = local.name

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "eks.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy_attachment" "cluster" {
  role       = aws_iam_role.cluster.name
  policy_arn = "arn:${data.aws_partition.current.partition}:iam::aws:policy/AmazonEKSClusterPolicy"
}

resource "aws_eks_cluster" "this" {
  name     = local.name
  role_arn = aws_iam_role.cluster.arn

  vpc_config {
    subnet_ids              = aws_subnet.private[*].id
    security_group_ids      = [aws_security_group.api_server.id]
    endpoint_private_access = true
    endpoint_public_access  = false
  }

  depends_on = [aws_iam_role_policy_attachment.cluster]
}
