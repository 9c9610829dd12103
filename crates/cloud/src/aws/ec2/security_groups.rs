//! Security groups, their rules, and the tags on a rule.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{EC2, Filter, VERSION, describe, describe_with, tags};
use crate::aws::{Aws, AwsError, Operation};

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecurityGroup {
    pub group_id: String,
    pub vpc_id: Option<String>,
    /// Its limit for each direction and family, where EC2 states one.
    pub max_rules: Option<usize>,
    #[serde(rename = "tagSet", default, deserialize_with = "tags")]
    pub tags: BTreeMap<String, String>,
}

/// A rule has exactly one source: a range, a prefix list or a group.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub security_group_rule_id: String,
    pub is_egress: bool,
    pub ip_protocol: String,
    pub from_port: Option<i32>,
    pub to_port: Option<i32>,
    #[serde(rename = "cidrIpv4", alias = "cidrIpv6")]
    pub range: Option<IpNet>,
    pub prefix_list_id: Option<String>,
    referenced_group_info: Option<ReferencedGroup>,
    pub description: Option<String>,
    #[serde(rename = "tagSet", default, deserialize_with = "tags")]
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReferencedGroup {
    group_id: Option<String>,
}

impl Rule {
    pub fn referenced_group(&self) -> Option<&str> {
        self.referenced_group_info.as_ref()?.group_id.as_deref()
    }
}

/// An inbound rule for one TCP port, which has its tag from the moment it exists.
pub struct NewRule<'a> {
    pub port: u16,
    pub range: IpNet,
    pub description: &'a str,
    pub tag: (&'a str, &'a str),
}

pub async fn describe_security_groups(aws: &Aws, filters: &[Filter]) -> Result<Vec<SecurityGroup>, AwsError> {
    describe(aws, "DescribeSecurityGroups", filters).await
}

pub async fn describe_rules(aws: &Aws, group: &str) -> Result<Vec<Rule>, AwsError> {
    describe(aws, "DescribeSecurityGroupRules", &[Filter::new("group-id", [group])]).await
}

pub async fn prefix_list_ranges(aws: &Aws, id: &str) -> Result<Vec<IpNet>, AwsError> {
    #[derive(Deserialize)]
    struct Entry {
        cidr: IpNet,
    }
    let options = [("PrefixListId", id), ("MaxResults", "100")];
    let entries: Vec<Entry> = describe_with(aws, "GetManagedPrefixListEntries", &options, &[]).await?;
    Ok(entries.into_iter().map(|entry| entry.cidr.trunc()).collect())
}

pub async fn authorize_ingress(aws: &Aws, group: &str, rule: &NewRule<'_>) -> Result<(), AwsError> {
    let (list, field) = if rule.range.addr().is_ipv4() { ("IpRanges", "CidrIp") } else { ("Ipv6Ranges", "CidrIpv6") };
    let parameters = [
        ("GroupId", group),
        ("IpPermissions.1.IpProtocol", "tcp"),
        ("IpPermissions.1.FromPort", &rule.port.to_string()),
        ("IpPermissions.1.ToPort", &rule.port.to_string()),
        (&format!("IpPermissions.1.{list}.1.{field}"), &rule.range.to_string()),
        (&format!("IpPermissions.1.{list}.1.Description"), &acceptable_description(rule.description)),
        ("TagSpecification.1.ResourceType", "security-group-rule"),
        ("TagSpecification.1.Tag.1.Key", rule.tag.0),
        ("TagSpecification.1.Tag.1.Value", rule.tag.1),
    ];
    write(aws, "AuthorizeSecurityGroupIngress", group, &parameters).await
}

pub async fn revoke_ingress(aws: &Aws, group: &str, rule_id: &str) -> Result<(), AwsError> {
    write(aws, "RevokeSecurityGroupIngress", group, &[("GroupId", group), ("SecurityGroupRuleId.1", rule_id)]).await
}

pub async fn create_tag(aws: &Aws, id: &str, key: &str, value: &str) -> Result<(), AwsError> {
    write(aws, "CreateTags", id, &[("ResourceId.1", id), ("Tag.1.Key", key), ("Tag.1.Value", value)]).await
}

pub async fn delete_tag(aws: &Aws, id: &str, key: &str) -> Result<(), AwsError> {
    write(aws, "DeleteTags", id, &[("ResourceId.1", id), ("Tag.1.Key", key)]).await
}

/// Safe to repeat: a second attempt changes nothing, and at worst says that the rule is there already, or gone.
async fn write(aws: &Aws, name: &'static str, resource: &str, parameters: &[(&str, &str)]) -> Result<(), AwsError> {
    let parameters: Vec<_> = parameters.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    aws.query::<IgnoredAny>(&Operation::read(EC2, name, resource), VERSION, &parameters).await.map(drop)
}

/// EC2 refuses a rule whose description is longer or has other characters.
fn acceptable_description(text: &str) -> String {
    let allowed = |c: char| c.is_ascii_alphanumeric() || " ._-:/()#,@[]+=&;{}!$*".contains(c);
    text.chars().map(|c| if allowed(c) { c } else { '_' }).take(255).collect()
}

#[cfg(test)]
mod tests {
    use super::acceptable_description;

    #[test]
    fn any_text_becomes_a_description_that_ec2_accepts() {
        assert_eq!(acceptable_description("Zoë's <office>\n#2"), "Zo__s _office__#2");
        assert_eq!(acceptable_description(&"é".repeat(300)).len(), 255);
    }
}
