//! Resource Manager: the projects that the caller can see.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::call::{Call, denied, ok};
use crate::lock;
use crate::serve::Response;

#[derive(Default)]
pub struct Projects(Mutex<Vec<String>>);

impl Projects {
    pub fn add(&self, id: &str) {
        lock(&self.0).push(id.to_owned());
    }

    pub(super) fn number(&self, id: &str) -> Option<usize> {
        Some(1000 + lock(&self.0).iter().position(|known| known == id)?)
    }

    fn describe(&self, id: &str) -> Option<Value> {
        Some(json!({ "name": format!("projects/{}", self.number(id)?), "projectId": id, "state": "ACTIVE" }))
    }

    pub(super) fn answer(&self, call: &Call) -> Option<Response> {
        match (&*call.method, &call.path()[..]) {
            ("GET", ["v3", "projects:search"]) => {
                let ids = lock(&self.0).clone();
                Some(call.page("projects", &ids.iter().filter_map(|id| self.describe(id)).collect::<Vec<_>>()))
            }
            // Google does not say whether a project that the caller cannot see exists.
            ("GET", ["v3", "projects", id]) => {
                Some(self.describe(id).map_or_else(|| denied("resourcemanager.projects.get"), |project| ok(&project)))
            }
            _ => None,
        }
    }
}
