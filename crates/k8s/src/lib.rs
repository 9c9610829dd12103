//! What identity, allowlists and the operator all need from Kubernetes: a client, its errors in the user's words, files
//! of manifests, and the annotations that pause an object or confirm a change.

mod api_failure;
mod client;
mod controls;
mod manifest_files;

pub use api_failure::{api_failure, lost_race};
pub use client::default_client;
pub use controls::{CONFIRM_ANNOTATION, DRY_RUN, PAUSED, PAUSED_ANNOTATION, confirmation, digest, is_paused};
pub use manifest_files::manifest_files;
