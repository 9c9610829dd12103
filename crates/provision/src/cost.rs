//! What a way in costs, at the list prices of us-east-1. Other regions charge somewhat more.

use serde::Serialize;

use crate::design::{DEFAULT_INSTANCE_TYPE, Design, Machine};
use crate::network::AGENT_SERVICES;
use crate::plan::DISK_GIB;

const HOURS_IN_A_MONTH: f64 = 730.0;
const DISK_PER_GIB: f64 = 0.08;
const ENDPOINT_PER_HOUR: f64 = 0.01;
const DEFAULT_INSTANCE_PER_HOUR: f64 = 0.0084;
/// For the function's 256 MB.
const FUNCTION_PER_HOUR: f64 = 0.015;

#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Cost {
    /// For a month in which nobody uses it.
    pub idle_usd: f64,
    pub explanation: String,
}

pub fn monthly_cost(design: &Design) -> Cost {
    let Machine::Bastion(bastion) = &design.machine else {
        let explanation =
            format!("for the function, plus ${FUNCTION_PER_HOUR} for each hour of requests or of one open watch");
        return Cost { idle_usd: 0.0, explanation };
    };
    let mut idle_usd = f64::from(DISK_GIB) * DISK_PER_GIB;
    let mut parts = vec!["for the disk".to_owned()];
    if bastion.endpoint_clients.is_some() {
        idle_usd += AGENT_SERVICES.len() as f64 * ENDPOINT_PER_HOUR * HOURS_IN_A_MONTH;
        parts.push("two VPC endpoints, which never sleep".to_owned());
    }
    let price = (bastion.instance_type == DEFAULT_INSTANCE_TYPE).then_some(DEFAULT_INSTANCE_PER_HOUR);
    let instance = match (price, bastion.idle_minutes) {
        (Some(price), 0) => {
            idle_usd += price * HOURS_IN_A_MONTH;
            "and the instance, which never stops".to_owned()
        }
        (Some(price), minutes) => {
            format!("plus ${price} for each hour that it runs; it stops after {minutes} idle minutes")
        }
        (None, _) => format!("plus the price of a {} while it runs", bastion.instance_type),
    };
    Cost { idle_usd: (idle_usd * 100.0).round() / 100.0, explanation: format!("{}, {instance}", parts.join(" and ")) }
}
