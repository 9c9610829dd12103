//! Who a caller becomes, against what aws-iam-authenticator's own functions gave for the same text.

use std::collections::BTreeMap;
use std::path::Path;

use kreach_aws_auth::{ACCOUNTS, USERS};
use kreach_input::Text;
use serde_json::{Value, json};

use crate::{AwsAuth, Observed, Source};

#[test]
fn every_recorded_case_matches_callers_as_in_the_authenticator() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../aws-auth/testdata");
    let case = |name: &str| Text::read(&folder.join(name)).unwrap();
    let expected: BTreeMap<String, Value> = serde_json::from_str(case("expected.json").as_str()).unwrap();
    for (name, expected) in expected {
        let Ok(aws_auth) = AwsAuth::from_manifest(&case(&name)) else { continue };
        let observed = Observed::from(aws_auth);
        for (caller, outcome) in expected["callers"].as_object().unwrap() {
            let found = match observed.who(&caller.parse().unwrap()) {
                None => "unmapped".to_owned(),
                Some(login) if matches!(&login.source, Source::AwsAuth(place) if place.key == ACCOUNTS) => {
                    "account-only".to_owned()
                }
                Some(login) => {
                    format!("{:?} {:?}", login.access.username, login.access.groups).replace("\", \"", "\" \"")
                }
            };
            assert_eq!(json!([found]), *outcome, "{name}: {caller}");
        }
    }
}

#[test]
fn users_that_differ_only_in_case_are_both_in_play() {
    let user = |name| format!("- {{userarn: 'arn:aws:iam::111122223333:user/{name}', username: {name}}}\n");
    let observed = Observed::from(AwsAuth::read([(USERS.to_owned(), user("Mira") + &user("mira"))].into()));
    assert_eq!(observed.who(&"arn:aws:iam::111122223333:user/MIRA".parse().unwrap()).unwrap().rivals.len(), 1);
    assert_eq!(observed.lint()[0].code, "ambiguous");
}
