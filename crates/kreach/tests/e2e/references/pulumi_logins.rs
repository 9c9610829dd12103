//! Which back end a stack is read from, and with which token.
//!
//! The lab has no `pulumi`, so the expected outcomes are those of its source: `GetCurrentCloudURL`, and
//! `ValueOrDefaultURL` and `Current` in `pkg/backend/httpstate`.

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::pulumi::PulumiCloud;
use kreach_lab::{Lab, Laptop, WebProxy, tests};
use serde_json::{Value, json};

use super::{fails, gives};

pub(super) fn tests() -> Vec<Test> {
    tests![a_token_goes_only_to_the_back_end_that_pulumi_would_choose, a_login_that_only_the_cli_can_use_is_left_to_it]
}

struct Backends {
    first: PulumiCloud,
    second: PulumiCloud,
    laptop: Laptop,
    /// It leads only to the lab, so a wrong choice cannot reach the public service.
    _proxy: WebProxy,
}

impl Backends {
    fn start(lab: &Lab) -> Result<Self> {
        let first = PulumiCloud::start(lab)?;
        let second = PulumiCloud::start(lab)?;
        first.host(&first.new_stack().output("name", "first"));
        second.host(&second.new_stack().output("name", "second"));
        let laptop = Laptop::new(lab)?;
        let proxy = WebProxy::start(lab)?;
        laptop.set_env("HTTPS_PROXY", proxy.url());
        Ok(Self { first, second, laptop, _proxy: proxy })
    }

    fn store(&self, logins: impl ToString) -> Result<()> {
        self.laptop.write(self.laptop.home().join(".pulumi/credentials.json"), logins.to_string()).map(drop)
    }

    fn reads(&self, expected: &str) -> Result<()> {
        gives(&self.laptop, &[name()], &[expected])
    }
}

fn name() -> Value {
    json!({ "pulumi": "acme/infra/prod", "output": "name" })
}

fn a_token_goes_only_to_the_back_end_that_pulumi_would_choose(lab: &Lab) -> Result<()> {
    let backends = Backends::start(lab)?;
    let Backends { first, second, laptop, .. } = &backends;
    laptop.set_env("PULUMI_API", first.url());
    laptop.set_env("PULUMI_ACCESS_TOKEN", &first.token);
    backends.reads("first")?;
    // An empty file and an empty URL count as none.
    backends.store("")?;
    laptop.write("Pulumi.yaml", "name: infra\nbackend: { url: '' }\n")?;
    backends.reads("first")?;

    // The login to one back end is not offered to another.
    laptop.unset_env("PULUMI_ACCESS_TOKEN");
    let accounts = json!({ second.url(): { "accessToken": second.token } });
    backends.store(json!({ "accounts": accounts }))?;
    fails(laptop, name(), &[&format!("needs a login to {}", first.url())])?;
    ensure!(first.calls().len() == 2 && second.calls().is_empty());

    // The last login outranks PULUMI_API, and PULUMI_BACKEND_URL outranks both.
    let older = json!({ first.url(): first.token });
    backends.store(json!({ "current": second.url(), "accounts": accounts, "accessTokens": older }))?;
    backends.reads("second")?;
    laptop.set_env("PULUMI_BACKEND_URL", first.url() + "/");
    backends.reads("first")
}

fn a_login_that_only_the_cli_can_use_is_left_to_it(lab: &Lab) -> Result<()> {
    let backends = Backends::start(lab)?;
    let Backends { first, laptop, .. } = &backends;
    let envelope = json!({ "$pulumiSecureStore": 1, "backend": "keychain", "data": "AA==" });
    backends.store(&envelope)?;
    fails(laptop, name(), &["needs the pulumi CLI, because of an encrypted credentials.json"])?;

    // Only the CLI can tell which back end was last logged in to, so kreach names none, and sends the token nowhere.
    laptop.script("pulumi", r#"echo "{\"name\": \"the CLI at ${PULUMI_BACKEND_URL-its own choice}\"}""#)?;
    laptop.set_env("PULUMI_API", first.url());
    laptop.set_env("PULUMI_ACCESS_TOKEN", &first.token);
    backends.reads("the CLI at its own choice")?;
    ensure!(first.calls().is_empty());
    laptop.set_env("PULUMI_BACKEND_URL", first.url());
    backends.reads("first")?;

    laptop.unset_env("PULUMI_ACCESS_TOKEN");
    let by_cli = format!("the CLI at {}", first.url());
    backends.reads(&by_cli)?;
    backends.store(json!({ "accounts": { first.url(): { "refreshToken": "renews" } } }))?;
    backends.reads(&by_cli)?;
    backends.store(json!({ "accounts": { first.url(): { "accessToken": first.token, "insecure": true } } }))?;
    backends.reads("first")?;
    laptop.unset_env("SSL_CERT_FILE");
    backends.reads(&by_cli)
}
