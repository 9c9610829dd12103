//! How people steer every reconciler: pausing one object, and confirming one change that was held.

use aws_lc_rs::digest::{SHA256, digest as sha256};
use kube::api::ObjectMeta;
use serde::Serialize;

/// Set to "true", it stops the operator from acting on the object.
pub const PAUSED_ANNOTATION: &str = "kreach.dev/paused";
/// Set to the [`digest`] of a held change, it lets that change through.
pub const CONFIRM_ANNOTATION: &str = "kreach.dev/confirm";
/// The reason of a paused object's Ready condition.
pub const PAUSED: &str = "Paused";
/// The reason of the Ready condition of an object whose change a dry run left unmade.
pub const DRY_RUN: &str = "DryRun";
const DIGEST_BYTES: usize = 6;

/// Any value but "false" pauses: someone who wrote "True" or "yes" is relying on the pause.
pub fn is_paused(object: &ObjectMeta) -> bool {
    annotation(object, PAUSED_ANNOTATION).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

/// The digest that someone confirmed on the object.
pub fn confirmation(object: &ObjectMeta) -> Option<&str> {
    annotation(object, CONFIRM_ANNOTATION)
}

/// Twelve hexadecimal digits that name a change.
///
/// An annotation can stay in Git for years. So that it counts only once, `change` must include something that differs
/// the next time the same edit is made, such as the object's UID and generation.
pub fn digest(change: &impl Serialize) -> String {
    let text = serde_json::json!(change).to_string();
    let mut digits = hex::encode(&sha256(&SHA256, text.as_bytes()).as_ref()[..DIGEST_BYTES]);
    // Unquoted in a manifest, a digest such as 123456789e12 would be read as a number.
    digits.replace_range(..1, "c");
    digits
}

fn annotation<'a>(object: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    Some(object.annotations.as_ref()?.get(name)?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotated(name: &str, value: &str) -> ObjectMeta {
        ObjectMeta { annotations: Some([(name.to_owned(), value.to_owned())].into()), ..ObjectMeta::default() }
    }

    #[test]
    fn a_misspelt_true_still_pauses() {
        assert!(["true", "True", "yes", ""].iter().all(|value| is_paused(&annotated(PAUSED_ANNOTATION, value))));
        assert!(!is_paused(&annotated(PAUSED_ANNOTATION, "false")) && !is_paused(&ObjectMeta::default()));
    }

    #[test]
    fn a_confirmation_names_one_change() {
        let object = annotated(CONFIRM_ANNOTATION, &format!("{}\n", digest(&["remove a"])));
        assert_eq!(confirmation(&object), Some(&*digest(&["remove a"])));
        assert_ne!(confirmation(&object), Some(&*digest(&["remove a", "remove b"])));
    }
}
