//! Looks for a way in that exists, before `up` makes one.

use std::sync::Arc;
use std::time::Duration;

use kreach_cloud::aws::Aws;
use kreach_cluster::cluster::Proof;
use kreach_provision::Site;
use kreach_provision::existing::{self, Existing};
use kreach_reach::Ui;
use serde_json::json;

use super::entry::EntryFile;
use kreach_console::error::Result;
use kreach_console::output;

/// An endpoint that does not admit the caller drops their packets.
const PUBLIC_ENDPOINT_TIMEOUT: Duration = Duration::from_secs(5);

/// The most fitting first. It connects to nothing but the public endpoint.
pub(super) async fn find(aws: &Aws, site: &Site, file: &EntryFile, ui: &Arc<dyn Ui>) -> Result<Vec<Existing>> {
    let _progress = ui.progress("looking for a way in that exists");
    let offer = |description: String, via| Existing { description, via, is_meant_for_it: true };
    let mut found =
        Vec::from_iter(file.route()?.map(|via| offer(format!("the route in {}", file.path.display()), via)));
    let (is_admitted, relays, instances) =
        tokio::join!(is_admitted(site, file, ui), existing::relays(aws, site), existing::instances(aws, site));
    found.extend(is_admitted.then(|| offer("the public endpoint, which admits you".to_owned(), json!([]))));
    for (kind, looked) in [("relays", relays), ("instances", instances)] {
        match looked {
            Ok(ways) => found.extend(ways),
            Err(failure) => output::warning(format!("cannot look for {kind} that exist: {}", failure.one_line())),
        }
    }
    Ok(found)
}

async fn is_admitted(site: &Site, file: &EntryFile, ui: &Arc<dyn Ui>) -> bool {
    site.has_public_endpoint() && {
        let proof = tokio::time::timeout(PUBLIC_ENDPOINT_TIMEOUT, file.prove(&json!([]), ui.clone())).await;
        matches!(proof, Ok(Ok(proof)) if proof.reached)
    }
}

/// The first that is accepted, and then works. With `yes`, only a machine that is meant for this is accepted.
pub(super) async fn choose(
    offers: Vec<Existing>,
    file: &EntryFile,
    yes: bool,
    ui: &Arc<dyn Ui>,
) -> Result<Option<(Existing, Proof)>> {
    for offer in offers.into_iter().filter(|offer| file.check(&offer.via).is_ok()) {
        let description = &offer.description;
        let is_accepted = match yes {
            true => offer.is_meant_for_it,
            false => ui.confirm(&format!("Use {description}, and make nothing?")).await,
        };
        if !is_accepted {
            continue;
        }
        output::note(format!("trying {description}"));
        let proof = file.prove(&offer.via, ui.clone()).await?;
        match &proof.failure {
            Some(failure) if !proof.reached => output::warning(format!("that does not work: {}", failure.one_line())),
            _ => return Ok(Some((offer, proof))),
        }
    }
    Ok(None)
}
