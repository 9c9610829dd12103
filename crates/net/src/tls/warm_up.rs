//! aws-lc gathers entropy for some 35 ms at its first use, which can pass while the first packets travel.

use std::sync::{Mutex, Once};
use std::thread::{Builder, JoinHandle};

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);

/// Only the first call counts.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let thread = Builder::new().spawn(|| _ = super::provider().secure_random.fill(&mut [0]));
        if let Ok(mut kept) = THREAD.lock() {
            *kept = thread.ok();
        }
    });
}

/// Call it before the process exits: aws-lc then frees its generators, and must not meet a thread that has one.
pub fn finish() {
    if let Some(thread) = THREAD.lock().ok().and_then(|mut kept| kept.take()) {
        let _ = thread.join();
    }
}
