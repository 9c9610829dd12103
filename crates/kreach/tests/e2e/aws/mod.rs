//! What all calls to AWS share, held against what AWS's own SDKs do.

mod logins;
mod roles;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use kreach_cloud::aws::{Operation, Partition, Refusal, sts};
use kreach_lab::aws::eks::{Eks, everyone_is_admin};
use kreach_lab::aws::{ACCOUNT, Call, Cloud, Keys, Service};
use kreach_lab::harness::Test;
use kreach_lab::pulumi::Stack;
use kreach_lab::routes::{LAMBDA, LambdaRoute};
use kreach_lab::serve::{self, Response};
use kreach_lab::{Lab, Laptop, Program, Scene, WebProxy, configure, tests};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) fn tests() -> Vec<Test> {
    let own = tests![
        endpoints_and_throttling_codes_are_botocores,
        a_call_refused_for_expired_keys_is_sent_again_with_new_ones,
        a_console_login_is_used,
        a_web_identity_follows_the_fips_and_dual_stack_settings,
        a_bucket_in_another_region_is_found,
    ];
    [own, logins::tests(), roles::tests()].into_iter().flatten().collect()
}

fn endpoints_and_throttling_codes_are_botocores(lab: &Lab) -> Result<()> {
    #[derive(Deserialize)]
    struct Rules {
        endpoints: Vec<(String, String, bool, bool, String, String)>,
        throttling: Vec<String>,
    }
    let rules: Rules = serde_json::from_str(&lab.program("python")?.args(["-c", include_str!("rules.py")]).ok()?)?;
    ensure!(rules.endpoints.len() > 1000 && !rules.throttling.is_empty());
    for (prefix, region, fips, dual_stack, url, signed_for) in rules.endpoints {
        let partition = Partition::of_region(&region);
        let ours = partition.endpoint(&prefix, &region, fips, dual_stack);
        ensure!(ours == url, "with FIPS {fips} and dual stack {dual_stack}, {ours} should be {url}");
        ensure!(signed_for == if prefix == "iam" { partition.home_region } else { &region }, "{url}: {signed_for}");
    }
    for code in rules.throttling {
        let reply = http::Response::builder().status(400).body(json!({ "__type": code }).to_string().into())?;
        ensure!(Refusal::read(&Operation::read(sts::STS, "Any", "*"), &reply).is_throttling(), "{code}");
    }
    Ok(())
}

fn a_call_refused_for_expired_keys_is_sent_again_with_new_ones(lab: &Lab) -> Result<()> {
    let scene = Scene::new(lab, LAMBDA)?;
    let LambdaRoute { cloud, .. } = (&*scene.route as &dyn Any).downcast_ref().context("not a Lambda route")?;
    // Like keys in a file that a login tool rewrites, they do not say when they expire.
    let store = |name: &str, seconds| {
        let Keys { id, secret, token, .. } =
            cloud.account.issue_keys(&cloud.admin.arn, Some(Duration::from_secs(seconds)));
        let keys = json!({ "Version": 1, "AccessKeyId": id, "SecretAccessKey": secret, "SessionToken": token });
        scene.laptop.write(name, keys.to_string())
    };
    let config = "[profile rotating]\ncredential_process = sh -c 'cat keys && cp new-keys keys'\n";
    scene.laptop.write(scene.laptop.home().join(".aws/config"), config)?;
    cloud.serve(FarBucket::new()?);
    for keys in [
        json!({ "env": word_from("s3://state?profile=rotating") }),
        json!({ "via": [{ "lambda": { "function": "relay", "profile": "rotating" } }] }),
    ] {
        scene.configure(&keys)?;
        store("keys", 0)?;
        store("new-keys", 3600)?;
        scene.run("true").ok()?;
        store("keys", 0)?;
        store("new-keys", 0)?;
        scene.run("true").run()?.exited(125)?.says("renew the AWS credentials")?;
    }
    Ok(())
}

/// A laptop with no keys in its environment, whose cluster uses the profile `work`.
fn with_profile(lab: &Lab, cloud: &Cloud, settings: &str) -> Result<Laptop> {
    let laptop = Laptop::new(lab)?;
    cloud.log_in(&laptop, &cloud.admin);
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().for_each(|name| laptop.unset_env(name));
    let Keys { id, secret, .. } = &cloud.admin;
    let base = format!("[profile base]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\n");
    laptop.write(laptop.home().join(".aws/config"), format!("{base}[profile work]\n{settings}\n"))?;
    configure(&laptop, json!({ "eks": { "name": "prod", "profile": "work" } }), &json!({}))?;
    Ok(laptop)
}

fn token(laptop: &Laptop) -> Program {
    laptop.program("kreach token prod")
}

fn a_console_login_is_used(lab: &Lab) -> Result<()> {
    /// The AWS CLI names it for the SHA-256 of the session.
    const CACHE: &str = ".aws/login/cache/7793a3f7daa9f66b693841f502099b250dca67e9d164a8696ae25af1317f7645.json";
    let cloud = Cloud::start(lab)?;
    let cluster = lab.cluster()?;
    let session = format!("arn:aws:iam::{ACCOUNT}:user/console");
    let eks = Eks::start(&cloud);
    eks.accept_tokens(&cloud, "prod", &cluster, everyone_is_admin);
    let laptop = with_profile(lab, &cloud, &format!("login_session = {session}"))?;
    laptop.install("aws")?;
    token(&laptop).run()?.exited(1)?.says("run `aws login` again")?;
    let keys = cloud.account.issue_keys(&session, Some(Duration::from_secs(3600)));
    let cached = json!({
        "accessToken": { "accessKeyId": keys.id, "secretAccessKey": keys.secret, "sessionToken": keys.token,
            "accountId": ACCOUNT, "expiresAt": keys.expires },
        "refreshToken": "unused", "dpopKey": "unused", "clientId": "unused",
    });
    laptop.write(laptop.home().join(CACHE), cached.to_string())?;
    let credential: Value = serde_json::from_str(&token(&laptop).ok()?)?;
    let signed = credential["status"]["token"].as_str().context("no token")?;
    cluster.kubectl("auth whoami --token").arg(signed).run()?.exited(0)?.says(&session).map(drop)
}

/// The proxy leads nowhere but to the lab, so the error tells which host was wanted.
fn a_web_identity_follows_the_fips_and_dual_stack_settings(lab: &Lab) -> Result<()> {
    let cloud = Cloud::start(lab)?;
    let laptop = with_profile(lab, &cloud, "")?;
    configure(&laptop, json!({ "eks": { "name": "prod" } }), &json!({}))?;
    laptop.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", laptop.write("oidc", "valid-login")?);
    laptop.set_env("AWS_ROLE_ARN", format!("arn:aws:iam::{ACCOUNT}:role/ci"));
    token(&laptop).ok()?;
    let proxy = WebProxy::start(lab)?;
    laptop.set_env("HTTPS_PROXY", proxy.url());
    laptop.unset_env("AWS_ENDPOINT_URL");
    for (variable, host) in [
        ("AWS_USE_FIPS_ENDPOINT", "sts-fips.eu-west-1.amazonaws.com"),
        ("AWS_USE_DUALSTACK_ENDPOINT", "sts.eu-west-1.api.aws"),
    ] {
        token(&laptop).env(variable, "true").run()?.exited(1)?.says(host)?;
    }
    Ok(())
}

/// A bucket in us-west-2 that holds one stack.
struct FarBucket(String);

impl FarBucket {
    fn new() -> Result<Arc<Self>> {
        let stack = Stack::with_cloud_key("awskms://alias/unused", |key| Ok(key.to_vec()))?;
        Ok(Arc::new(Self(stack.output("word", "treasure").checkpoint())))
    }
}

fn word_from(backend: &str) -> Value {
    json!({ "WORD": { "pulumi": "organization/infra/prod", "backend": backend, "output": "word" } })
}

impl Service for FarBucket {
    fn answer<'a>(self: Arc<Self>, call: &'a mut Call) -> BoxFuture<'a, Option<Response>> {
        let mut response = match &*call.region {
            "us-west-2" if call.request.uri().path().ends_with("/prod.json") => {
                serve::reply(200, "application/json", self.0.clone())
            }
            "us-west-2" => call.error(404, "NoSuchKey", "The specified key does not exist."),
            _ => call.error(301, "PermanentRedirect", "The bucket must be addressed using the specified endpoint."),
        };
        response.headers_mut().insert("x-amz-bucket-region", http::HeaderValue::from_static("us-west-2"));
        Box::pin(std::future::ready((call.service == "s3").then_some(response)))
    }
}

fn a_bucket_in_another_region_is_found(lab: &Lab) -> Result<()> {
    let cloud = Cloud::start(lab)?;
    let laptop = Laptop::new(lab)?;
    cloud.serve(FarBucket::new()?);
    cloud.log_in(&laptop, &cloud.admin);
    configure(&laptop, json!({ "lazy": true, "env": word_from("s3://state") }), &json!({}))?;
    ensure!(laptop.program("kreach run -- printenv WORD").ok()? == "treasure\n");
    let boto3 = "import boto3; boto3.client('s3').get_object(Bucket='state', Key='prod.json')";
    laptop.program("python -c").arg(boto3).ok().map(drop)
}
