//! Compute Engine and OS Login: one instance, whose real sshd takes the keys that either gives it, and Cloud NAT.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::{Call, denied, error, invalid, ok};
use super::{PROJECT, REGION, random};
use crate::serve::Response;
use crate::{Sshd, lock};

pub const INSTANCE: &str = "jump";
pub const ZONE: &str = "europe-west1-b";
const PROJECT_URL: &str = "https://www.googleapis.com/compute/v1/projects/acme";

#[derive(Default)]
pub struct Compute(pub Mutex<State>);

#[derive(Default)]
pub struct State {
    pub metadata: BTreeMap<String, String>,
    pub project_metadata: BTreeMap<String, String>,
    /// Each as `TYPE BASE64`.
    pub published_host_keys: Vec<String>,
    /// By fingerprint, each with its line and when it expires, in microseconds.
    pub os_login_keys: BTreeMap<String, (String, i64)>,
    /// Each router by name, with its network and the addresses of its NAT.
    pub routers: BTreeMap<String, (String, Vec<String>)>,
    /// This many writes of the metadata find that someone else has just added an item.
    pub conflicts: u32,
    pub denies_keys: bool,
    sshd: Option<Arc<Sshd>>,
}

impl State {
    fn uses_os_login(&self) -> bool {
        let setting = self.metadata.get("enable-oslogin").or(self.project_metadata.get("enable-oslogin"));
        setting.is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// What the guest agent does. The sshd's own key stays, for the clients that kreach is compared with.
    fn authorize(&self) -> Option<()> {
        let sshd = self.sshd.as_ref()?;
        let in_metadata = self.metadata.get("ssh-keys").into_iter().flat_map(|keys| keys.lines());
        let keys: Vec<_> = if self.uses_os_login() {
            let live = self.os_login_keys.values().filter(|(_, expires)| *expires > Timestamp::now().as_microsecond());
            live.map(|(key, _)| key.as_str()).collect()
        } else {
            in_metadata.filter_map(|line| line.strip_prefix("ops:")).filter(|key| is_in_date(key)).collect()
        };
        sshd.authorize(&[&keys[..], &[&sshd.key.public]].concat()).ok()
    }

    fn set_metadata(&mut self, body: &Value) -> Option<Response> {
        if let Some(left) = self.conflicts.checked_sub(1) {
            self.conflicts = left;
            self.metadata.insert(format!("other-{left}"), random());
        }
        if self.denies_keys {
            return Some(denied("compute.instances.setMetadata"));
        } else if body["fingerprint"] != described(&self.metadata)["fingerprint"] {
            return Some(error(412, "FAILED_PRECONDITION", "Supplied fingerprint does not match current metadata."));
        }
        let item = |item: &Value| Some((item["key"].as_str()?.to_owned(), item["value"].as_str()?.to_owned()));
        self.metadata = body["items"].as_array().into_iter().flatten().map(item).collect::<Option<_>>()?;
        self.authorize();
        Some(ok(&operation("RUNNING")))
    }

    fn guest_attributes(&self) -> Option<Response> {
        let item = |(kind, key)| json!({ "namespace": "hostkeys", "key": kind, "value": key });
        let items: Vec<_> = self.published_host_keys.iter().filter_map(|line| line.split_once(' ')).map(item).collect();
        (!items.is_empty()).then(|| ok(&json!({ "queryPath": "hostkeys/", "queryValue": { "items": items } })))
    }
}

impl Compute {
    /// The instance uses OS Login, by its project's setting, and publishes its host key.
    pub fn boot(&self, sshd: Arc<Sshd>) {
        let mut state = lock(&self.0);
        state.project_metadata.insert("enable-oslogin".into(), "TRUE".into());
        state.published_host_keys = vec![sshd.host_key.public.clone()];
        state.sshd = Some(sshd);
    }

    /// Those that were given an expiry, wherever they are.
    pub fn short_lived_keys(&self) -> usize {
        let state = lock(&self.0);
        state.os_login_keys.len() + state.metadata.get("ssh-keys").map_or(0, |keys| keys.matches("google-ssh").count())
    }

    pub(super) fn sshd_port(&self) -> Option<u16> {
        Some(lock(&self.0).sshd.as_ref()?.port)
    }

    pub(super) fn answer(&self, call: &Call) -> Option<Response> {
        let ["compute", "v1", "projects", PROJECT, rest @ ..] = &call.path()[..] else { return None };
        let mut state = lock(&self.0);
        match (&*call.method, rest) {
            ("GET", []) => {
                Some(ok(&json!({ "name": PROJECT, "commonInstanceMetadata": described(&state.project_metadata) })))
            }
            ("GET", ["zones", ZONE, "instances", INSTANCE]) => Some(ok(&json!({
                "id": "4815162342", "name": INSTANCE, "status": "RUNNING", "metadata": described(&state.metadata),
                "zone": format!("{PROJECT_URL}/zones/{ZONE}"),
                "networkInterfaces": [{ "name": "nic0", "networkIP": "10.0.0.2" }],
            }))),
            ("GET", ["zones", ZONE, "instances", INSTANCE, "getGuestAttributes"]) => {
                state.guest_attributes().filter(|_| call.query.get("queryPath").is_some_and(|path| path == "hostkeys/"))
            }
            ("POST", ["zones", ZONE, "instances", INSTANCE, "setMetadata"]) => state.set_metadata(&call.body),
            ("POST", ["zones", ZONE, "operations", _, "wait"]) => Some(ok(&operation("DONE"))),
            ("GET", ["regions", REGION, "routers"]) => {
                let router = |(name, (network, _)): (&String, &(String, _))| {
                    let nats = json!([{ "name": "nat", "natIpAllocateOption": "MANUAL_ONLY" }]);
                    json!({ "name": name, "network": format!("{PROJECT_URL}/global/networks/{network}"), "nats": nats })
                };
                Some(call.page("items", &state.routers.iter().map(router).collect::<Vec<_>>()))
            }
            ("GET", ["regions", REGION, "routers", name, "getRouterStatus"]) => {
                let (_, addresses) = state.routers.get(*name)?;
                Some(ok(&json!({ "result": { "natStatus": [{ "name": "nat", "userAllocatedNatIps": addresses }] } })))
            }
            _ => None,
        }
    }

    pub(super) fn os_login(&self, call: &Call) -> Option<Response> {
        let ["v1", "users", user, rest @ ..] = &call.path()[..] else { return None };
        let (email, action) = user.split_once(':').unwrap_or((user, ""));
        let mut state = lock(&self.0);
        if email != call.caller || state.denies_keys {
            return Some(denied("compute.instances.osLogin"));
        }
        let reply = match (&*call.method, action, rest) {
            ("POST", "importSshPublicKey", []) => {
                let key = call.body["key"].as_str()?;
                let Some(expires) = call.body["expirationTimeUsec"].as_str().and_then(|time| time.parse().ok()) else {
                    return Some(invalid("The lab takes no key that lasts for ever."));
                };
                state.os_login_keys.insert(hex::encode(digest(&SHA256, key.as_bytes())), (key.to_owned(), expires));
                let accounts = json!([{ "username": "other_org" }, { "username": "ops", "primary": true }]);
                json!({ "loginProfile": { "name": "1", "posixAccounts": accounts } })
            }
            ("DELETE", "", ["sshPublicKeys", fingerprint]) => {
                state.os_login_keys.remove(*fingerprint).map(|_| json!({}))?
            }
            _ => return None,
        };
        state.authorize();
        Some(ok(&reply))
    }
}

fn described(metadata: &BTreeMap<String, String>) -> Value {
    let items: Vec<_> = metadata.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect();
    let fingerprint = hex::encode(&digest(&SHA256, format!("{metadata:?}").as_bytes()).as_ref()[..6]);
    json!({ "fingerprint": fingerprint, "items": items })
}

fn operation(status: &str) -> Value {
    let zone = format!("{PROJECT_URL}/zones/{ZONE}");
    json!({
        "name": "operation-1", "status": status, "operationType": "setMetadata",
        "selfLink": format!("{zone}/operations/operation-1"), "targetLink": format!("{zone}/instances/{INSTANCE}"), "zone": zone,
    })
}

/// The guest agent drops a key whose note it cannot read.
fn is_in_date(key: &str) -> bool {
    let expiry = |note: &str| {
        let note: Value = serde_json::from_str(note).ok().filter(|_| !note.contains(' '))?;
        Timestamp::strptime("%Y-%m-%dT%H:%M:%S%z", note["expireOn"].as_str()?).ok()
    };
    key.split_once(" google-ssh ")
        .is_none_or(|(_, note)| expiry(note).is_some_and(|expires| expires > Timestamp::now()))
}
