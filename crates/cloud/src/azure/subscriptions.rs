//! The subscriptions that a login can see, and what it may do in each.

use kreach_net::Failure;
use serde::Deserialize;

use super::request::CallContext;
use super::{Account, Azure};
use crate::path_segment;

const API_VERSION: &str = "2022-12-01";

#[derive(Debug, Clone)]
pub struct Subscription {
    pub id: String,
    /// Whose token opens it.
    pub(super) account: Account,
}

/// What one role allows: its actions, less its exceptions. Both may hold wildcards.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Permission {
    pub actions: Vec<String>,
    pub not_actions: Vec<String>,
}

impl Subscription {
    pub fn named(id: &str) -> Self {
        Self { id: id.to_owned(), account: Account::Subscription(id.to_owned()) }
    }

    pub(super) fn path(&self) -> String {
        format!("/subscriptions/{}", path_segment(&self.id))
    }
}

impl Azure {
    /// One for each tenant that the login may be in. A token shows the subscriptions of its own tenant alone.
    pub async fn accounts(&self) -> Result<Vec<Account>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Tenant {
            tenant_id: String,
        }
        if !self.login.spans_tenants() {
            return Ok(vec![Account::Default]);
        }
        let purpose = CallContext { action: "list the Azure tenants".to_owned(), role: "a login" };
        let tenants: Vec<Tenant> =
            self.list(&purpose, &Account::Default, &format!("/tenants?api-version={API_VERSION}")).await?;
        Ok(tenants.into_iter().map(|tenant| Account::Tenant(tenant.tenant_id)).collect())
    }

    pub async fn subscriptions(&self, account: &Account) -> Result<Vec<Subscription>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listed {
            subscription_id: String,
        }
        let purpose = CallContext { action: "list the Azure subscriptions".to_owned(), role: "a role in one" };
        let found: Vec<Listed> =
            self.list(&purpose, account, &format!("/subscriptions?api-version={API_VERSION}")).await?;
        Ok(found.into_iter().map(|it| Subscription { id: it.subscription_id, account: account.clone() }).collect())
    }

    /// The caller's, on the subscription as a whole.
    pub async fn permissions(&self, subscription: &Subscription) -> Result<Vec<Permission>, Failure> {
        let action = format!("read the caller's permissions in {}", subscription.id);
        let path =
            format!("{}/providers/Microsoft.Authorization/permissions?api-version=2022-04-01", subscription.path());
        self.list(&CallContext { action, role: "the Reader role" }, &subscription.account, &path).await
    }
}
