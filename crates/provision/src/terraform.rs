//! A design as a call of the Terraform module that makes the same.

use std::fmt::Write;

use kreach_net::Failure;
use serde_json::{Value, json};

use crate::design::{Design, Machine, is_arm};

/// It has no tag of ownership, so `kreach down` leaves what Terraform has made.
pub fn module_call(design: &Design) -> Result<String, Failure> {
    if design.given_role.is_some() {
        return Err(Failure::invalid("the Terraform modules make their own role").with_hint("leave out --role"));
    }
    let site = &design.site;
    let module = if matches!(design.machine, Machine::Relay { .. }) { "lambda-relay" } else { "ssm-bastion" };
    let mut arguments = vec![
        ("source", json!(format!("./{module}"))),
        ("name", json!(design.way.name)),
        ("cluster_arn", json!(site.arn)),
        ("cluster_endpoint", json!(site.endpoint)),
        ("cluster_security_group_id", json!(design.cluster_group)),
        ("vpc_id", json!(site.network.vpc_id)),
    ];
    let mut text = format!("# Copy deploy/terraform/{module} from kreach's source to beside this file.\n");
    match &design.machine {
        Machine::Relay { architecture, .. } => {
            let _ = writeln!(
                text,
                "# Write the zip with `kreach relay package --architecture {architecture} -o relay.zip`."
            );
            arguments.push(("subnet_ids", json!(design.subnets)));
            arguments.push(("architecture", json!(architecture)));
            arguments.push(("package", json!("relay.zip")));
            arguments.push(("cluster_certificate_authority_data", json!(site.authority)));
        }
        Machine::Bastion(bastion) => {
            arguments.push(("subnet_id", json!(design.subnets[0])));
            arguments.push(("create_vpc_endpoints", json!(bastion.endpoint_clients.is_some())));
            arguments.push(("instance_type", json!(bastion.instance_type)));
            arguments.push(("idle_minutes", json!(bastion.idle_minutes)));
            arguments.extend((!is_arm(&bastion.instance_type)).then(|| ("ami_id", json!(bastion.image))));
        }
    }
    arguments.extend(design.permissions_boundary.as_ref().map(|arn| ("permissions_boundary", json!(arn))));
    arguments.push(("tags", json!(design.tags)));

    let width = arguments.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    text += "module \"kreach\" {\n";
    for (name, value) in &arguments {
        let _ = writeln!(text, "  {name:width$} = {}", expression(value));
    }
    Ok(text + "}")
}

/// As `terraform fmt` lays it out. Text that looks like a template stays text.
fn expression(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(expression).collect::<Vec<_>>().join(", ")),
        Value::Object(members) if !members.is_empty() => {
            let members =
                members.iter().map(|(key, value)| format!("{} = {}", expression(&json!(key)), expression(value)));
            format!("{{ {} }}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string().replace("${", "$${").replace("%{", "%%{"),
    }
}
