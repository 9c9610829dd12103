//! Outscale's resources, held as the JSON that its API gives, and the calls on them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Refusal;

/// A page is never longer, so that every client has to follow the token.
const PAGE: usize = 2;
const BAD_PARAMETER: Refusal = (400, 3001, "InvalidParameter");
const BAD_VALUE: Refusal = (400, 4047, "InvalidParameterValue");

/// Protocol, first port, last port and range.
pub type Rule = (String, i64, i64, String);

#[derive(Default)]
pub struct Resources {
    nets: BTreeMap<String, Value>,
    nat_services: BTreeMap<String, Value>,
    load_balancers: BTreeMap<String, Value>,
    groups: BTreeMap<String, Value>,
    rules: BTreeMap<String, Vec<Rule>>,
    /// Rules for each group; 0 is unlimited.
    pub rule_limit: usize,
    /// Tags for each resource; 0 is unlimited.
    pub tag_limit: usize,
    /// The codes of the conflicts that the next writes to rules meet, last first.
    pub conflicts: Vec<u32>,
    /// What port 6443 of the written group admitted after each write to its rules.
    pub history: Vec<Vec<String>>,
}

impl Resources {
    pub fn put_net(&mut self, id: &str, range: &str) {
        self.nets.insert(id.to_owned(), json!({ "NetId": id, "IpRange": range, "State": "available" }));
    }

    /// An empty address is one that is not known yet.
    pub fn put_nat(&mut self, id: &str, net: &str, state: &str, addresses: &[&str]) {
        let address = |ip: &&str| match *ip {
            "" => json!({ "PublicIpId": "eipalloc-1" }),
            ip => json!({ "PublicIp": ip, "PublicIpId": "eipalloc-1" }),
        };
        let ips: Vec<_> = addresses.iter().map(address).collect();
        let nat = json!({ "NatServiceId": id, "NetId": net, "State": state, "PublicIps": ips });
        self.nat_services.insert(id.to_owned(), nat);
    }

    pub fn put_group(&mut self, id: &str, net: &str) {
        self.groups.insert(id.to_owned(), json!({ "SecurityGroupId": id, "NetId": net }));
        self.rules.insert(id.to_owned(), Vec::new());
    }

    pub fn put_load_balancer(&mut self, name: &str, kind: &str, net: &str, groups: &[&str]) {
        let balancer = json!({
            "LoadBalancerName": name,
            "LoadBalancerType": kind,
            "State": "active",
            "NetId": net,
            "SecurityGroups": groups,
            "Listeners": [{ "LoadBalancerPort": 6443, "LoadBalancerProtocol": "TCP", "BackendPort": 6443 }],
        });
        self.load_balancers.insert(name.to_owned(), balancer);
    }

    /// It stays in the list, and its name is free again.
    pub fn delete_load_balancer(&mut self, name: &str) {
        if let Some(mut balancer) = self.load_balancers.remove(name) {
            balancer["State"] = "deleted".into();
            self.load_balancers.insert(format!("{name}, deleted"), balancer);
        }
    }

    pub fn rules(&mut self, group: &str) -> &mut Vec<Rule> {
        self.rules.entry(group.to_owned()).or_default()
    }

    /// Adds a rule for one TCP port, as someone other than kreach would.
    pub fn admit(&mut self, group: &str, port: i64, range: &str) {
        self.rules(group).push(("tcp".to_owned(), port, port, range.to_owned()));
    }

    /// The ranges of the rules for just this TCP port, sorted.
    pub fn admitted(&mut self, group: &str, port: i64) -> Vec<String> {
        let on_port =
            self.rules(group).iter().filter(|(protocol, from, to, _)| (&**protocol, *from, *to) == ("tcp", port, port));
        let mut ranges: Vec<_> = on_port.map(|(.., range)| range.clone()).collect();
        ranges.sort();
        ranges
    }

    /// `None` if there is no such resource.
    pub fn tags(&mut self, id: &str) -> Option<&mut Vec<Value>> {
        let resource =
            [&mut self.groups, &mut self.nets, &mut self.nat_services].into_iter().find_map(|all| all.get_mut(id))?;
        resource.as_object_mut()?.entry("Tags").or_insert(json!([])).as_array_mut()
    }

    pub fn tag(&mut self, id: &str, key: &str, value: &str) {
        if let Some(tags) = self.tags(id) {
            tags.retain(|tag| tag["Key"] != key);
            tags.push(json!({ "Key": key, "Value": value }));
        }
    }

    pub(super) fn call(&mut self, action: &str, input: &Map<String, Value>) -> Result<Value, Refusal> {
        let accepts = |names: &str| match input.keys().all(|key| names.split(' ').any(|name| name == key)) {
            true => Ok(Value::Object(input.clone())),
            false => Err(BAD_PARAMETER),
        };
        let paged = || accepts("Filters NextPageToken ResultsPerPage");
        match action {
            "ReadNets" => page("Nets", self.nets.values().cloned(), &paged()?),
            "ReadNatServices" => page("NatServices", self.nat_services.values().cloned(), &paged()?),
            "ReadSecurityGroups" => page("SecurityGroups", self.groups.keys().map(|id| self.group(id)), &paged()?),
            "ReadLoadBalancers" => {
                Ok(json!({ "LoadBalancers": matching(self.load_balancers.values().cloned(), &accepts("Filters")?)? }))
            }
            "ReadQuotas" => {
                let quota = json!({ "Name": "vpc_sg_rule_limit", "MaxValue": self.rule_limit, "UsedValue": 0 });
                paged().map(|_| json!({ "QuotaTypes": [{ "QuotaType": "global", "Quotas": [quota] }] }))
            }
            "CreateSecurityGroupRule" | "DeleteSecurityGroupRule" => {
                let input = accepts("SecurityGroupId Flow IpProtocol FromPortRange ToPortRange IpRange")?;
                self.change_rule(&input, action.starts_with("Create"))
            }
            "CreateTags" | "DeleteTags" => self.change_tags(&accepts("ResourceIds Tags")?, action == "CreateTags"),
            _ => Err((404, 12_000, "InvalidAction")),
        }
    }

    /// Rules for the same ports come back as one, and empty lists are left out.
    fn group(&self, id: &str) -> Value {
        let mut merged = BTreeMap::<_, Vec<_>>::new();
        for (protocol, from, to, range) in &self.rules[id] {
            merged.entry((protocol, from, to)).or_default().push(range);
        }
        let mut group = self.groups[id].clone();
        let rule = |((protocol, from, to), ranges)| json!({ "IpProtocol": protocol, "FromPortRange": from, "ToPortRange": to, "IpRanges": ranges });
        if !merged.is_empty() {
            group["InboundRules"] = merged.into_iter().map(rule).collect();
        }
        group
    }

    fn change_rule(&mut self, input: &Value, create: bool) -> Result<Value, Refusal> {
        if let Some(code) = self.conflicts.pop() {
            return Err((409, code, "ResourceConflict"));
        }
        let id = input["SecurityGroupId"].as_str().filter(|id| self.groups.contains_key(*id));
        let id = id.ok_or((400, 5020, "InvalidResource"))?;
        let is_cidr =
            |text: &&str| text.split_once('/').is_some_and(|(ip, _)| ip.parse::<std::net::Ipv4Addr>().is_ok());
        let range =
            input["IpRange"].as_str().filter(is_cidr).filter(|_| input["Flow"] == "Inbound").ok_or(BAD_VALUE)?;
        let port = |name: &str| input[name].as_i64().unwrap_or(-1);
        let protocol = input["IpProtocol"].as_str().unwrap_or("-1").to_owned();
        let rule = (protocol, port("FromPortRange"), port("ToPortRange"), range.to_owned());
        let limit = self.rule_limit;
        let rules = self.rules(id);
        match (create, rules.contains(&rule)) {
            (true, true) => return Err((409, 9005, "ResourceConflict")),
            (true, false) if limit > 0 && rules.len() >= limit => return Err((400, 10_017, "TooManyResources")),
            (true, false) => rules.push(rule),
            (false, true) => rules.retain(|other| *other != rule),
            (false, false) => return Err((400, 5008, "InvalidResource")),
        }
        let admitted = self.admitted(id, 6443);
        self.history.push(admitted);
        Ok(json!({ "SecurityGroup": self.group(id) }))
    }

    fn change_tags(&mut self, input: &Value, create: bool) -> Result<Value, Refusal> {
        for id in input["ResourceIds"].as_array().ok_or(BAD_PARAMETER)?.iter().filter_map(Value::as_str) {
            for tag in input["Tags"].as_array().ok_or(BAD_PARAMETER)? {
                let text = |name: &str| tag[name].as_str().filter(|text| text.len() <= 255).ok_or(BAD_VALUE);
                let key = text("Key")?;
                let value = text("Value")?;
                let limit = self.tag_limit;
                let tags = self.tags(id).ok_or((400, 5020, "InvalidResource"))?;
                tags.retain(|old| old != tag);
                if create && limit > 0 && tags.iter().filter(|old| old["Key"] != key).count() >= limit {
                    return Err((400, 10_041, "TooManyResources"));
                } else if create {
                    self.tag(id, key, value);
                }
            }
        }
        Ok(json!({}))
    }
}

/// A filter matches if any of its values does, `Tags` too.
fn matching(all: impl Iterator<Item = Value>, input: &Value) -> Result<Vec<Value>, Refusal> {
    let mut found: Vec<_> = all.collect();
    for (name, values) in input["Filters"].as_object().into_iter().flatten() {
        let values = values.as_array().ok_or(BAD_PARAMETER)?;
        let pair = |tag: &Value| Some(Value::from(format!("{}={}", tag["Key"].as_str()?, tag["Value"].as_str()?)));
        match &**name {
            "Tags" => found.retain(|item| {
                item["Tags"].as_array().into_iter().flatten().filter_map(pair).any(|pair| values.contains(&pair))
            }),
            "NetIds" | "NatServiceIds" | "SecurityGroupIds" | "LoadBalancerNames" => {
                found.retain(|item| values.contains(&item[name.trim_end_matches('s')]));
            }
            _ => return Err(BAD_PARAMETER),
        }
    }
    Ok(found)
}

fn page(list: &str, all: impl Iterator<Item = Value>, input: &Value) -> Result<Value, Refusal> {
    let found = matching(all, input)?;
    let start = input["NextPageToken"].as_str().map_or(Ok(0), str::parse).map_err(|_| BAD_VALUE)?;
    let mut reply = json!({ list: found.iter().skip(start).take(PAGE).collect::<Vec<_>>() });
    if start + PAGE < found.len() {
        reply["NextPageToken"] = (start + PAGE).to_string().into();
    }
    Ok(reply)
}
