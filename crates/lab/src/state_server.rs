//! Remote state with a lock, for Terraform's own `http` backend. Unlike a local lock, this one outlives its holder.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;

use crate::serve::{Request, Response, Server, reply};
use crate::{Lab, lock};

pub struct StateServer {
    stored: Arc<Mutex<Stored>>,
    server: Server,
}

#[derive(Default)]
struct Stored {
    state: Bytes,
    lock_holder: Option<Bytes>,
}

impl StateServer {
    pub fn start(lab: &Lab) -> Result<Self> {
        let stored = Arc::<Mutex<Stored>>::default();
        let served = stored.clone();
        let handler = move |request| std::future::ready(lock(&served).answer(request));
        Ok(Self { stored, server: Server::http(lab, lab.public_address(), None, handler)? })
    }

    /// The content of a .tf file that makes a root use it.
    pub fn backend(&self) -> String {
        let url = format!("http://{}/state", self.server.address);
        format!(
            "terraform {{\n backend \"http\" {{\n address = {url:?}\n lock_address = {url:?}\n unlock_address = {url:?}\n }}\n}}"
        )
    }

    pub fn state(&self) -> String {
        String::from_utf8_lossy(&lock(&self.stored).state).into_owned()
    }

    pub fn is_locked(&self) -> bool {
        lock(&self.stored).lock_holder.is_some()
    }
}

impl Stored {
    fn answer(&mut self, request: Request) -> Response {
        let json = |status, body: &Bytes| reply(status, "application/json", body.clone());
        match (request.method().as_str(), &self.lock_holder) {
            ("GET", _) => return json(if self.state.is_empty() { 404 } else { 200 }, &self.state),
            ("LOCK", Some(holder)) => return json(423, holder),
            ("LOCK", None) => self.lock_holder = Some(request.into_body()),
            ("UNLOCK", _) => self.lock_holder = None,
            ("POST", _) => self.state = request.into_body(),
            _ => return json(405, &Bytes::new()),
        }
        json(200, &Bytes::new())
    }
}
