//! Makes the logins of all clusters to one SSH server take turns.
//!
//! By default sshd starts to drop connections once ten have not logged in yet (`MaxStartups`). The first login goes
//! alone, so that an unknown host key is asked about once and a refused key is not offered many times at once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Once};

use kreach_os::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Leaves most of sshd's ten to other users.
const LOGINS_AT_ONCE: usize = 4;

/// A server, as far as it can be told apart before connecting. Its place in the route is part of this, so that a login
/// never waits for a turn that the hop after it holds.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Destination {
    pub host: String,
    pub port: u16,
    pub hop_before: Option<String>,
    pub jump_depth: usize,
}

struct Queue {
    turns: Arc<Semaphore>,
    first_login: Once,
}

/// Held from before the connection is opened until the login has ended.
pub(crate) struct Turn {
    queue: Arc<Queue>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Turn {
    pub(crate) async fn at(destination: Destination) -> Self {
        static QUEUES: LazyLock<Mutex<HashMap<Destination, Arc<Queue>>>> = LazyLock::new(Mutex::default);
        let new_queue = || Arc::new(Queue { turns: Arc::new(Semaphore::new(1)), first_login: Once::new() });
        let queue = lock(&QUEUES).entry(destination).or_insert_with(new_queue).clone();
        Self { _permit: queue.turns.clone().acquire_owned().await.ok(), queue }
    }

    pub(crate) fn logged_in(self) {
        self.queue.first_login.call_once(|| self.queue.turns.add_permits(LOGINS_AT_ONCE - 1));
    }
}
