use super::*;

/// The message with which `terraform LINE` is refused, in a root of these files, under `kreach run prod,edge`.
fn refusal(line: &str, files: &[(&str, &str)]) -> Option<String> {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let mut words = shlex::split(line).unwrap();
    let assignments: Vec<_> = words.extract_if(.., |word| word.starts_with("TF_")).collect();
    let environment =
        assignments.iter().map(|word| word.split_once('=').unwrap()).map(|(name, value)| (name.into(), value.into()));
    let invocation = Invocation::new(words.remove(0).into(), root.path().to_owned(), environment.collect(), &words);
    let clusters = vec!["prod".to_owned(), "edge".to_owned()];
    let names = Names { contexts: clusters.clone(), clusters: clusters.clone(), users: clusters.clone() };
    let expected = Expected { tunnel_folder: "/run/kreach-run-1".into(), names, clusters };
    let failure = expected.check_blocks(&invocation).err()?;
    Some(failure.message.replace(&format!("{}/", root.path().display()), ""))
}

fn helm(arguments: &str) -> String {
    format!("provider \"helm\" {{\n  kubernetes = {{\n    {arguments}\n  }}\n}}\n")
}

#[track_caller]
fn assert_refused(refusal: Option<String>, start: &str) {
    assert!(refusal.as_ref().is_some_and(|message| message.starts_with(start)), "expected {start:?}, got {refusal:?}");
}

#[test]
fn each_argument_that_chooses_another_cluster_is_refused_at_its_line() {
    for (argument, value) in [
        ("config_path", "\"~/.kube/config\""),
        ("config_path", "\"\""),
        ("config_path", "local_file.kubeconfig.filename"),
        ("config_paths", "[\"a\", \"b\"]"),
        ("config_context", "\"staging\""),
        ("config_context", "module.cluster.arn"),
        ("config_context_cluster", "\"staging\""),
        ("config_context_auth_info", "\"staging\""),
        ("host", "module.cluster.endpoint"),
    ] {
        let line = format!("{argument} = {value}");
        let start = format!("main.tf:3: the helm provider's `{argument}`");
        assert_refused(refusal("terraform apply", &[("main.tf", &helm(&line))]), &start);
        assert_eq!(refusal("terraform apply", &[("main.tf", &helm(&format!("{line} # kreach:ignore")))]), None);
        assert_eq!(refusal("terraform validate", &[("main.tf", &helm(&line))]), None);
    }
}

#[test]
fn blocks_that_stay_on_the_route_pass() {
    for arguments in [
        "",
        "config_path = null",
        "config_paths = []",
        "config_path = \"/run/kreach-run-1/kubeconfig\"",
        "config_context = \"edge\"",
        "host = module.a.endpoint\ntoken = module.a.token\nconfig_path = \"\"",
        "# config_path = \"~/.kube/config\"",
    ] {
        assert_eq!(refusal("terraform apply", &[("main.tf", &helm(arguments))]), None, "{arguments}");
    }
    let others =
        "provider \"kubernetes\" {\n config_context = module.a.name\n}\nprovider \"oci\" {\n config_path = \"x\"\n}";
    assert_eq!(refusal("terraform apply", &[("main.tf", others)]), None);
}

#[test]
fn every_way_to_write_a_block_is_read() {
    let renamed = "terraform {\n required_providers {\n k8s = { source = \"hashicorp/kubernetes\" }\n }\n}\n\
                   provider \"k8s\" {\n config_path = \"x\"\n}";
    let local = "locals {\n a = { config_path = \"x\", token = module.a.token }\n}\nprovider \"helm\" {\n kubernetes = local.a\n}";
    let proxied = "provider \"kubectl\" {\n load_config_file = false\n proxy_url = \"socks5://localhost:1080\"\n}";
    for (name, content, line) in [
        ("a.tf", "provider helm {\n  kubernetes {\n    config_path = \"x\"\n  }\n}", 3),
        ("a.tf", "\u{feff}# é\r\nprovider \"kubectl\" {\r\n  alias = \"b\"\r\n  config_path = \"x\"\r\n}\r\n", 4),
        ("a.tf", "provider \"helm\" { kubernetes = { \"config_path\" : \"x\" } }", 1),
        ("a.tf.json", "{\"provider\": {\"helm\": [{\"kubernetes\": [{\n\"config_context\": \"${\\\"x\\\"}\"}]}]}}", 2),
        ("a.tf", renamed, 7),
        ("a.tf", local, 5),
        ("a.tf", proxied, 3),
    ] {
        assert_refused(refusal("terraform plan", &[(name, content)]), &format!("{name}:{line}:"));
    }
}

#[test]
fn modules_overrides_and_opentofu_files_count_as_they_do_for_terraform() {
    let bad = helm("config_path = \"x\"");
    let manifest = r#"{"Modules": [{"Key": "", "Dir": "."}, {"Key": "app", "Dir": "modules/app"}]}"#;
    let with_module = [(".terraform/modules/modules.json", manifest), ("modules/app/main.tf", &bad)];
    assert_refused(refusal("terraform plan", &with_module), "modules/app/main.tf:3");
    assert_eq!(refusal("terraform plan", &with_module[1..]), None);

    assert_eq!(refusal("terraform plan", &[("main.tf", &bad), ("a_override.tf", &helm(""))]), None);
    assert_refused(refusal("terraform plan", &[("main.tf", &helm("")), ("a_override.tf", &bad)]), "a_override.tf:3");

    let both = [("main.tf", &*helm("")), ("main.tofu", &bad), (".hidden.tf", &bad), ("old.tf.bak", &bad)];
    assert_eq!(refusal("terraform plan", &both), None);
    assert_refused(refusal("tofu plan", &both), "main.tofu:3");
}

#[test]
fn variables_and_locals_have_the_values_that_terraform_gives_them() {
    let root = "variable \"name\" {\n default = \"prod\"\n}\nlocals {\n a = local.b\n b = \"${var.name}\"\n}\n"
        .to_owned()
        + &helm("config_context = local.a");
    let with = |line: &str, files: &[(&str, &str)]| refusal(line, &[&[("main.tf", &*root)], files].concat());
    let staging = "main.tf:10: the helm provider's `config_context` is `staging`";
    assert_eq!(with("terraform plan", &[]), None);
    assert_refused(with("TF_VAR_name=staging terraform plan", &[]), staging);
    assert_refused(with("terraform plan -var name=staging", &[]), staging);
    assert_refused(with("TF_CLI_ARGS_plan=-var=name=staging terraform plan", &[]), staging);
    assert_refused(with("terraform plan", &[("a.auto.tfvars.json", r#"{"name": "staging"}"#)]), staging);
    assert_refused(with("terraform plan -var-file=s.tfvars", &[("s.tfvars", "name = \"staging\"")]), staging);
    assert_eq!(with("TF_VAR_name=staging terraform plan", &[("terraform.tfvars", "name = \"edge\"")]), None);
    assert_eq!(with("terraform plan --var=name=edge", &[("terraform.tfvars", "name = \"staging\"")]), None);
    assert_eq!(with("TF_VAR_name=staging terraform apply saved.plan", &[]), None);

    let each = |names: &str| {
        format!("provider \"helm\" {{\nfor_each = toset({names})\nkubernetes = {{ config_context = each.key }}\n}}")
    };
    assert_eq!(refusal("tofu plan", &[("main.tf", &each("[\"prod\", \"edge\"]"))]), None);
    assert_refused(refusal("tofu plan", &[("main.tf", &each("[\"prod\", \"staging\"]"))]), "main.tf:3");

    let by_workspace =
        [("main.tf", &*helm("config_context = terraform.workspace")), (".terraform/environment", "edge")];
    assert_eq!(refusal("terraform plan", &by_workspace), None);
    assert_refused(refusal("TF_WORKSPACE=staging terraform plan", &by_workspace), "main.tf:3");
}

#[test]
fn a_value_is_worked_out_through_functions_and_optional_attributes() {
    let declarations = "variable \"k\" {\n type = object({ path = optional(string), name = optional(string, \"edge\") })\n default = {}\n}\n\
                        variable \"any\" {\n default = {}\n}\nlocals {\n path = try(var.any.path, null)\n}";
    let with = |arguments: &str| refusal("terraform plan", &[("main.tf", &helm(arguments)), ("z.tf", declarations)]);
    for arguments in [
        "config_path = var.k.path",
        "config_path = local.path",
        "config_path = lookup(var.any, \"path\", null)",
        "config_context = var.k.name",
        "config_context = format(\"%sd\", lower(coalesce(null, \"PRO\")))",
    ] {
        assert_eq!(with(arguments), None, "{arguments}");
    }
    assert_refused(
        with("config_path = try(var.any.path, \"old\")"),
        "main.tf:3: the helm provider's `config_path` replaces",
    );
    for unknown in ["try(module.a.path, null)", "try(var.unset, null)"] {
        assert_refused(
            with(&format!("config_path = {unknown}")),
            "main.tf:3: the helm provider's `config_path` has a value",
        );
    }
}

#[test]
fn no_expression_hides_the_members_of_a_helm_block() {
    let with = |value: &str| {
        let locals = "locals {\n old = { config_path = \"old\" }\n new = { token = module.a.token }\n}";
        refusal("terraform plan", &[("main.tf", &format!("provider \"helm\" {{\n kubernetes = {value}\n}}\n{locals}"))])
    };
    for value in ["merge(local.old, local.new)", "module.a.ready ? local.old : { config_path = null }", "(local.old)"] {
        assert_refused(with(value), "main.tf:2: the helm provider's `config_path`");
    }
    for value in ["yamldecode(\"config_path: old\")", "terraform_data.k.output", "merge(local.new, module.a.k)"] {
        assert_refused(with(value), "main.tf:2: the helm provider's `kubernetes` has a value");
        assert_eq!(with(&format!("{value} # kreach:ignore")), None);
    }
    for value in ["merge(local.new, {})", "true ? local.new : local.old", "null"] {
        assert_eq!(with(value), None, "{value}");
    }
}

#[test]
fn a_file_that_cannot_be_parsed_hides_no_other() {
    let deep = format!("locals {{\n a = {}", "[".repeat(100_000));
    let cycle = "locals {\n a = local.b\n b = local.a\n}\n".to_owned() + &helm("config_context = local.a");
    assert_refused(refusal("terraform plan", &[("a.tf", &deep), ("b.tf", "provider {{"), ("c.tf", &cycle)]), "c.tf:7");
}
