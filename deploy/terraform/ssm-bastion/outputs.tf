output "instance_id" {
  description = "For the hop's `instance`."
  value       = aws_instance.bastion.id
}

output "document_name" {
  description = "For the hop's `document`."
  value       = aws_ssm_document.api_server.name
}

output "security_group_id" {
  description = "The bastion's group."
  value       = aws_security_group.bastion.id
}

output "caller_policy_json" {
  description = "The least IAM policy with which a caller reaches the API server through this bastion, and nothing else."
  value       = jsonencode(local.caller_policy)
}
