//! DescribeInstances, one instance to a page, so that a client that ignores paging misses its bastion.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::aws::Call;
use crate::serve::{self, Response};

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    pub tags: BTreeMap<String, String>,
    pub state: &'static str,
    pub launched: Timestamp,
    /// Whether its agent has reached Session Manager.
    pub connected: bool,
}

impl Instance {
    /// Running for a day, and connected.
    pub fn new(id: &str, name: &str) -> Self {
        let tags = [("Name".to_owned(), name.to_owned())].into();
        let launched = Timestamp::now() - SignedDuration::from_hours(24);
        Self { id: id.to_owned(), tags, state: "running", launched, connected: true }
    }

    fn field(&self, filter: &str) -> Option<&str> {
        match filter {
            "instance-id" => Some(&self.id),
            "instance-state-name" => Some(self.state),
            _ => self.tags.get(filter.strip_prefix("tag:")?).map(String::as_str),
        }
    }
}

pub(super) fn describe(instances: &[Instance], call: &Call) -> Response {
    let filters: Vec<(String, Vec<String>)> = (1..)
        .map_while(|n| {
            let values = (1..).map_while(|m| call.parameter(&format!("Filter.{n}.Value.{m}")));
            Some((call.parameter(&format!("Filter.{n}.Name"))?, values.collect()))
        })
        .collect();
    let matches = |instance: &&Instance| {
        filters
            .iter()
            .all(|(name, values)| instance.field(name).is_some_and(|field| values.iter().any(|value| value == field)))
    };
    let page: usize = call.parameter("NextToken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let item = instances.get(page).filter(matches).map(|Instance { id, state, launched, .. }| {
        format!(
            "<item><reservationId>r-{page}</reservationId><instancesSet><item><instanceId>{id}</instanceId>\
             <instanceState><code>16</code><name>{state}</name></instanceState><launchTime>{launched:.3}</launchTime>\
             </item></instancesSet></item>"
        )
    });
    let next = (page + 1 < instances.len()).then(|| format!("<nextToken>{}</nextToken>", page + 1));
    let body = format!(
        "<DescribeInstancesResponse xmlns=\"http://ec2.amazonaws.com/doc/2016-11-15/\">\
         <reservationSet>{}</reservationSet>{}</DescribeInstancesResponse>",
        item.unwrap_or_default(),
        next.unwrap_or_default()
    );
    serve::reply(200, "text/xml", body)
}
