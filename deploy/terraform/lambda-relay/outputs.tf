output "function_name" {
  description = "What to give as `function` in kreach.yaml."
  value       = aws_lambda_function.relay.function_name
}

output "function_arn" {
  description = "The function's ARN."
  value       = aws_lambda_function.relay.arn
}

output "security_group_id" {
  description = "The relay's own security group."
  value       = aws_security_group.relay.id
}

output "caller_policy_json" {
  description = "The least IAM policy for someone who reaches the cluster through this relay."
  value       = data.aws_iam_policy_document.caller.json
}
