//! The least IAM policy with which someone can run `up` and `down` for one cluster, and use the way in.

use serde_json::{Value, json};

use crate::way::{OWNER_TAG, Route, Way};

/// `given_role` is the ARN of a role that is used in place of a new one.
pub fn for_way(way: &Way, given_role: Option<&str>) -> Value {
    let mut statements = looking(way);
    statements.extend(role(way, given_role));
    statements.extend(security_groups(way));
    statements.extend(if way.route == Route::Lambda { relay(way) } else { bastion(way) });
    json!({ "Version": "2012-10-17", "Statement": statements })
}

/// Both commands look for what either route has left.
fn looking(way: &Way) -> Vec<Value> {
    let names = Route::ALL.map(|route| Way::to(&way.cluster_arn, route).name);
    let arns = |service, kind| names.each_ref().map(|name| way.arn(service, &format!("{kind}{name}")));
    let describe = "ec2:DescribeInstances ec2:DescribeInstanceTypeOfferings ec2:DescribeNetworkInterfaces \
        ec2:DescribeRouteTables ec2:DescribeSecurityGroupRules ec2:DescribeSecurityGroups ec2:DescribeSubnets \
        ec2:DescribeVpcEndpoints ec2:DescribeVpcs lambda:ListFunctions logs:DescribeLogGroups \
        ssm:DescribeInstanceInformation";
    let read = "iam:GetInstanceProfile iam:GetRole iam:GetRolePolicy lambda:GetFunction lambda:ListTags \
        logs:ListTagsForResource ssm:DescribeDocument ssm:GetDocument";
    let ours = [
        arns("iam", "role/"),
        arns("iam", "instance-profile/"),
        arns("lambda", "function:"),
        arns("logs", "log-group:/aws/lambda/"),
        arns("ssm", "document/"),
    ];
    vec![
        allow("FindTheCluster", "eks:DescribeCluster", json!(way.cluster_arn)),
        allow("LookAround", describe, json!("*")),
        allow("ReadWhatWasMade", read, json!(ours.concat())),
    ]
}

fn role(way: &Way, given_role: Option<&str>) -> Vec<Value> {
    let service = if way.route == Route::Lambda { "lambda.amazonaws.com" } else { "ec2.amazonaws.com" };
    let arn = given_role.map_or_else(|| way.role_arn(), str::to_owned);
    let pass = only_if(allow("PassTheRole", "iam:PassRole", json!(arn)), "iam:PassedToService", json!(service));
    let manage = "iam:CreateRole iam:DeleteRole iam:DeleteRolePolicy iam:PutRolePolicy iam:TagRole";
    match given_role {
        Some(_) => vec![pass, allow("FindTheRole", "iam:GetRole", json!(arn))],
        None => vec![pass, allow("ManageTheRole", manage, json!(arn))],
    }
}

/// The cluster's own group lacks the tag, so the rights on ingress rules cannot depend on it.
fn security_groups(way: &Way) -> Vec<Value> {
    let ec2 = |kinds: &[&str]| json!(kinds.iter().map(|kind| way.arn("ec2", &format!("{kind}/*"))).collect::<Vec<_>>());
    let rules = "ec2:AuthorizeSecurityGroupEgress ec2:AuthorizeSecurityGroupIngress ec2:RevokeSecurityGroupIngress";
    let creations = [
        "AuthorizeSecurityGroupEgress",
        "AuthorizeSecurityGroupIngress",
        "CreateSecurityGroup",
        "CreateVpcEndpoint",
        "RunInstances",
    ];
    vec![
        allow("CreateGroups", "ec2:CreateSecurityGroup", ec2(&["security-group", "vpc"])),
        allow("ChangeRules", rules, ec2(&["security-group", "security-group-rule"])),
        only_if(allow("TagOnCreation", "ec2:CreateTags", json!("*")), "ec2:CreateAction", json!(creations)),
        only_ours(way, allow("RemoveOwnGroups", "ec2:DeleteSecurityGroup ec2:RevokeSecurityGroupEgress", json!("*"))),
    ]
}

fn relay(way: &Way) -> Vec<Value> {
    let function = "lambda:CreateFunction lambda:DeleteFunction lambda:InvokeFunction lambda:TagResource \
        lambda:UpdateFunctionCode lambda:UpdateFunctionConfiguration";
    let logs = "logs:CreateLogGroup logs:DeleteLogGroup logs:PutRetentionPolicy logs:TagResource";
    let log_group = way.arn("logs", &format!("log-group:{}", way.log_group()));
    vec![
        allow("ManageTheFunction", function, json!(way.arn("lambda", &format!("function:{}", way.name)))),
        allow("ManageTheLog", logs, json!([format!("{log_group}:*"), log_group])),
        allow("LambdaChecksTheNetwork", "ec2:GetSecurityGroupsForVpc", json!(way.arn("ec2", "vpc/*"))),
        allow("RemoveLambdasInterfaces", "ec2:DeleteNetworkInterface", json!(way.arn("ec2", "network-interface/*"))),
    ]
}

fn bastion(way: &Way) -> Vec<Value> {
    let profile = "iam:AddRoleToInstanceProfile iam:CreateInstanceProfile iam:DeleteInstanceProfile \
        iam:RemoveRoleFromInstanceProfile iam:TagInstanceProfile";
    let document = "ssm:AddTagsToResource ssm:CreateDocument ssm:DeleteDocument ssm:StartSession";
    let own = "ec2:DeleteVpcEndpoints ec2:StartInstances ec2:TerminateInstances";
    let partition = way.cluster_arn.split(':').nth(1).unwrap_or_default();
    let images = format!("arn:{partition}:ssm:*::parameter/aws/service/ami-amazon-linux-latest/*");
    let mut sessions = only_ours(way, allow("StartSessions", "ssm:StartSession", json!(way.arn("ec2", "instance/*"))));
    // Without this, the right to the instance is also the right to a shell on it.
    sessions["Condition"]["BoolIfExists"] = json!({ "ssm:SessionDocumentAccessCheck": "true" });
    let mut own_sessions =
        allow("ResumeAndEndOwnSessions", "ssm:ResumeSession ssm:TerminateSession", json!(way.arn("ssm", "session/*")));
    own_sessions["Condition"] =
        json!({ "StringLike": { "ssm:resourceTag/aws:ssmmessages:session-id": "${aws:userid}*" } });
    vec![
        allow("ManageTheProfile", profile, json!(way.arn("iam", &format!("instance-profile/{}", way.name)))),
        allow("ManageTheDocument", document, json!(way.arn("ssm", &format!("document/{}", way.name)))),
        allow("FindTheImage", "ssm:GetParameter", json!(images)),
        allow("Launch", "ec2:CreateVpcEndpoint ec2:RunInstances route53:AssociateVPCWithHostedZone", json!("*")),
        only_ours(way, allow("ManageWhatWasLaunched", own, json!("*"))),
        sessions,
        allow("OpenSessions", "ssmmessages:OpenDataChannel", json!(way.arn("ssm", "session/*"))),
        own_sessions,
    ]
}

fn allow(sid: &str, actions: &str, resource: Value) -> Value {
    json!({ "Sid": sid, "Effect": "Allow", "Action": actions.split_whitespace().collect::<Vec<_>>(), "Resource": resource })
}

fn only_if(mut statement: Value, key: &str, value: Value) -> Value {
    statement["Condition"] = json!({ "StringEquals": { key: value } });
    statement
}

fn only_ours(way: &Way, statement: Value) -> Value {
    only_if(statement, &format!("aws:ResourceTag/{OWNER_TAG}"), json!(way.owner()))
}
