//! The attributes of `kreach_tunnel`, and the values of those that it gives.

use kreach_net::tls::Trust;
use kreach_reach::Tunnel;
use kreach_reach::cluster::{ApiServer, Credential};
use rmpv::Value;
use secrecy::ExposeSecret;

use crate::messages::{Attribute, Block, Schema, SchemaResponse};

const STRING: &str = r#""string""#;
const EXEC: &str =
    r#"["object",{"api_version":"string","command":"string","args":["list","string"],"env":["map","string"]}]"#;

const ARGUMENTS: [(&str, &str, &str); 3] = [
    ("cluster", STRING, "A cluster in kreach.yaml. Optional when the file has only one."),
    ("config", STRING, "The kreach.yaml to use. Defaults to KREACH_CONFIG, then the nearest one upward."),
    ("wait_seconds", r#""number""#, "How long opening keeps trying a cluster or route that is not ready. Default 0."),
];
/// The keys of an entry in kreach.yaml that may be given inline. They are untyped, so that one parser reads both.
pub(crate) const INLINE: [&str; 7] = ["eks", "aks", "gke", "kubeconfig", "via", "destinations", "route_timeout"];
const RESULTS: [(&str, &str, &str); 9] = [
    ("host", STRING, "The API server's URL."),
    ("proxy_url", STRING, "The local proxy that leads to it."),
    ("cluster_ca_certificate", STRING, "The CA to trust, as PEM. On a Lambda route, kreach's local one."),
    ("tls_server_name", STRING, "The name on the server's certificate, where that is not its host."),
    ("insecure", r#""bool""#, "Whether the kubeconfig turns off the check of the server's certificate."),
    ("token", STRING, "A bearer token. It is not renewed; prefer exec."),
    ("client_certificate", STRING, "A client certificate, as PEM."),
    ("client_key", STRING, "The client certificate's key, as PEM."),
    ("exec", EXEC, "A credential plugin that renews the login for as long as the tunnel is open."),
];
const SECRETS: [&str; 3] = ["proxy_url", "token", "client_key"];

pub(crate) fn describe() -> SchemaResponse {
    let attribute = |(name, type_json, description): (&str, &str, &str), computed: bool| Attribute {
        name: name.into(),
        type_json: type_json.into(),
        description: description.into(),
        optional: !computed,
        computed,
        sensitive: SECRETS.contains(&name),
    };
    let inline = INLINE.map(|name| (name, r#""dynamic""#, "As in a cluster's entry in kreach.yaml."));
    let arguments = ARGUMENTS.into_iter().chain(inline).map(|argument| attribute(argument, false));
    let attributes = arguments.chain(RESULTS.map(|result| attribute(result, true))).collect();
    let tunnel = ("kreach_tunnel".to_owned(), Schema { block: Block { attributes } });
    SchemaResponse { provider: Schema::default(), ephemeral_resources: [tunnel].into() }
}

/// The results that have a value. The others stay null.
pub(crate) fn results(
    tunnel: &Tunnel,
    name: &str,
    server: &ApiServer,
    credential: Option<&Credential>,
) -> Vec<(&'static str, Value)> {
    let mut results = vec![
        ("host", server.url.as_str().into()),
        ("proxy_url", tunnel.terraform_proxy_url().expose_secret().into()),
        ("insecure", matches!(server.trust, Trust::Anyone).into()),
    ];
    if let Trust::Bundle(pem) = &server.trust {
        results.push(("cluster_ca_certificate", String::from_utf8_lossy(pem).into()));
    }
    results.extend(server.tls_name.as_deref().map(|name| ("tls_server_name", name.into())));
    let Some(credential) = credential else { return results };
    results.extend(credential.token.as_ref().map(|token| ("token", token.expose_secret().into())));
    if let Some((chain, key)) = &credential.certificate {
        results.extend([("client_certificate", chain.as_str().into()), ("client_key", key.expose_secret().into())]);
    }
    let (command, args) = tunnel.credential_plugin(name, true);
    let exec = [
        // With v1, client-go insists on an interactive mode, which not every provider sets.
        ("api_version", "client.authentication.k8s.io/v1beta1".into()),
        ("command", command.into()),
        ("args", Value::Array(args.into_iter().map(Value::from).collect())),
        ("env", Value::Map(Vec::new())),
    ];
    results.push(("exec", Value::Map(exec.map(|(key, value)| (key.into(), value)).into())));
    results
}
