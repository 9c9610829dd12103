//! Organizations: the accounts of the caller's organisation.

use kreach_net::Failure;
use serde::Deserialize;
use serde_json::json;

use super::{Aws, Operation, Service};

pub const ORGANIZATIONS: Service = Service { id: "Organizations", name: "organizations" };
const TARGET_PREFIX: &str = "AWSOrganizationsV20161128";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Account {
    pub id: String,
    #[serde(default)]
    pub state: String,
}

/// From every page. Only the management account and its delegates may ask.
pub async fn list_accounts(aws: &Aws) -> Result<Vec<Account>, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Page {
        accounts: Vec<Account>,
        next_token: Option<String>,
    }
    // There is one endpoint for a whole partition. In China it is not in IAM's region.
    let home = if aws.partition().id == "aws-cn" { "cn-northwest-1" } else { aws.partition().home_region };
    let aws = aws.in_region(home)?;
    let operation = Operation::read(ORGANIZATIONS, "ListAccounts", "*");
    let mut accounts = Vec::new();
    let mut input = json!({});
    loop {
        let page: Page = aws.json(&operation, TARGET_PREFIX, &input).await?;
        accounts.extend(page.accounts);
        let Some(token) = page.next_token.filter(|token| !token.is_empty()) else { return Ok(accounts) };
        input = json!({ "NextToken": token });
    }
}
