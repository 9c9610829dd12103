//! Compares kreach with `ssh -G` on seeded random files.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kreach_lab::harness::Test;
use kreach_lab::{Lab, tests};
use serde_json::{Value, json};

use super::Door;

pub(super) fn tests() -> Vec<Test> {
    // The names must not reach a real resolver.
    tests![ssh_config_is_evaluated_as_openssh_does.needs_namespaces()]
}

const CASES: u64 = 200;
const ALIASES: [&str; 6] = ["door", "Door", "web-1", "web-2.corp", "door.corp.example", "127.0.0.9"];
const PATTERNS: [&str; 11] =
    ["*", "door", "Door", "d??r", "web-*", "*.corp", "*.example", "!door", "!web-2*", "127.*", "real"];
const CRITERIA: [&str; 15] = [
    "final",
    "canonical",
    "exec true",
    "exec false",
    "exec \"test %h = real\"",
    "exec 'test %r-%p = ana-22'",
    "host=real,door*",
    "host *.EXAMPLE,!web*",
    "originalhost door,web-?",
    "user ana,o*",
    "user mira",
    "localuser mira",
    "tagged blue",
    "tagged \"\"",
    "localnetwork 127.0.0.0/8",
];
const SETTINGS: [(&str, &[&str]); 12] = [
    ("HostName", &["real", "%h.corp", "REAL", "door", "127.0.0.8", "\"web-3\""]),
    ("User", &["ana", "ops", "ACME\\mira", "\"a b\"", "'o\\'neil'", "%u-%p", "${TEAM}", "a#b", "ana # who"]),
    ("Port", &["22", "2222", "7"]),
    ("IdentityFile", &["/k/a", "/k/b", "\"/k/c d\"", "/k/e\\ f"]),
    ("UserKnownHostsFile", &["/h/%h_%n_%p_%r", "/h/%C /h/%k", "~/%L/%l/%i/%u", "%d/%j%%", "/h/${TEAM}", "none"]),
    ("HostKeyAlias", &["Key", "other"]),
    ("ProxyJump", &["none", "jump", "ana@jump:2222,Last"]),
    ("ProxyCommand", &["none", "false %h"]),
    ("Tag", &["blue", "red"]),
    ("CanonicalizeHostname", &["yes", "always", "no"]),
    ("CanonicalDomains", &["corp.example", "nowhere.example corp.example", "example"]),
    ("CanonicalizeMaxDots", &["0", "2"]),
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn file(random: &mut Rng, includes: &[&str]) -> String {
    let mut text = String::new();
    for _ in 0..random.usize(3..16) {
        let several = 1..=random.usize(1..4);
        let (keyword, value) = match random.usize(..10) {
            0 | 1 => ("Host", several.map(|_| pick(random, &PATTERNS)).collect::<Vec<_>>().join(" ")),
            2 if random.usize(..5) == 0 => ("Match", "all".to_owned()),
            2 => {
                let criterion = |_| format!("{}{}", pick(random, &["", "", "!"]), pick(random, &CRITERIA));
                ("Match", several.map(criterion).collect::<Vec<_>>().join(" "))
            }
            3 if !includes.is_empty() => ("Include", pick(random, includes).to_owned()),
            _ => {
                let (keyword, values) = SETTINGS[random.usize(..SETTINGS.len())];
                (keyword, pick(random, values).to_owned())
            }
        };
        let keyword = if random.bool() { keyword.to_owned() } else { keyword.to_lowercase() };
        let indent = pick(random, &["", "  ", "\t"]);
        let separator = pick(random, &[" ", " ", "=", " = ", "\t"]);
        let end = pick(random, &["\n", "\n", "\r\n", " \n\n# note\n"]);
        text += &format!("{indent}{keyword}{separator}{value}{end}");
    }
    text
}

fn ssh_config_is_evaluated_as_openssh_does(lab: &Lab) -> Result<()> {
    let door = Door::new(lab)?;
    door.laptop.set_env("TEAM", "shop");
    let first_seed = std::env::var("KREACH_LAB_SEED").map_or(Ok(0), |seed| seed.parse::<u64>())? * CASES;
    let mut compared = 0;
    for seed in first_seed..first_seed + CASES {
        let mut random = Rng::with_seed(seed);
        let files = BTreeMap::from([
            // With a key named, the two programs' default lists play no part.
            ("config", format!("IdentityFile /k/first\n{}", file(&mut random, &["a.conf", "*.conf", "missing"]))),
            ("a.conf", file(&mut random, &["b.conf"])),
            ("b.conf", file(&mut random, &[])),
        ]);
        files.iter().try_for_each(|(name, text)| door.write_ssh(name, text))?;
        let alias = pick(&mut random, &ALIASES);

        let reference = door.laptop.program("ssh -G -N").arg(alias).run()?;
        if reference.status != Some(0) {
            continue;
        }
        let mut own = door.kreach(alias).arg("-v").start()?;
        let logged = own.wait_until("kreach logs its settings", |outcome| {
            let (line, _) = outcome.stderr.split_once("ssh settings: ")?.1.split_once('\n')?;
            serde_json::from_str::<Value>(line).ok()
        });
        let case = || format!("seed {seed}, host {alias}:\n{files:#?}");
        let own = comparable(logged.with_context(case)?);
        let reference = from_ssh(&reference.stdout);
        ensure!(own == reference, "{}\nkreach: {own}\n   ssh: {reference}", case());
        compared += 1;
    }
    ensure!(compared > CASES * 3 / 4, "ssh refused all but {compared} of the files");
    Ok(())
}

fn comparable(mut logged: Value) -> Value {
    let files: Vec<_> =
        logged["userknownhostsfile"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    logged["userknownhostsfile"] = if files.is_empty() { "none".to_owned() } else { files.join(" ") }.into();
    logged["proxycommand"] = logged["proxycommand"].is_string().into();
    logged
}

fn from_ssh(output: &str) -> Value {
    let all = |keyword: &str| -> Vec<&str> {
        output.lines().filter_map(|line| line.strip_prefix(keyword)?.strip_prefix(' ')).collect()
    };
    let one = |keyword| all(keyword).first().copied();
    json!({
        "hostname": one("hostname"),
        "port": one("port").and_then(|port| port.parse::<u16>().ok()),
        "user": one("user"),
        "identityfile": all("identityfile"),
        "userknownhostsfile": one("userknownhostsfile"),
        "hostkeyalias": one("hostkeyalias"),
        "proxyjump": one("proxyjump"),
        "proxycommand": one("proxycommand").is_some(),
    })
}
