//! What ships around the binary: help, completions, man pages and the generated files.

use std::path::Path;

use anyhow::{Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, Terminal, generated, tests};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const CLUSTERS: &str = "clusters: {prod-eu: {}, staging: {}, 'stage; reboot': {}}";

pub(crate) fn tests() -> Vec<Test> {
    tests![
        generated_files_are_current,
        bash_completes_commands_options_and_choices,
        zsh_and_fish_complete_cluster_names,
        completions_and_man_pages_hold_only_public_commands,
        run_without_dashes_says_where_they_go,
    ]
}

fn generated_files_are_current(lab: &Lab) -> Result<()> {
    let stale: Vec<_> = generated::stale(lab.kreach(), Path::new(ROOT))?.into_iter().map(|(file, _)| file).collect();
    ensure!(stale.is_empty(), "run `cargo lab generate` to update {}", stale.join(", "));
    Ok(())
}

fn bash_completes_commands_options_and_choices(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    // The function shows what Tab made of each line, in a form that the echo of the typing does not have.
    laptop.write("bashrc", r#"eval "$(kreach completions bash)"; kreach() { [ "$1" = -- ] && command kreach "$@" || echo "<$*>"; }; PS1='ready> '"#)?;
    laptop.write("kreach.yaml", CLUSTERS)?;
    laptop.write("other.yaml", "clusters: {elsewhere: {}}")?;
    let mut bash = Terminal::start(laptop.program("bash --rcfile bashrc -i").env("TERM", "dumb"))?;
    for (typed, completed) in [
        ("kubec\t", "<kubeconfig>"),
        ("identity rollb\t--li\t", "<identity rollback --list>"),
        ("run prod --route-t\t", "<run prod --route-timeout>"),
        ("check sta\t", "<check staging>"),
        ("identity plan pro\t", "<identity plan prod-eu>"),
        ("--config other.yaml ssh els\t", "<--config other.yaml ssh elsewhere>"),
        ("relay pa\t--arch\tar\t", "<relay package --architecture arm64>"),
    ] {
        bash.expect("ready> ")?.send(&format!("kreach {typed}\n"))?.expect(completed)?;
    }
    bash.send("exit\n")?.exits(0)?;
    Ok(())
}

fn zsh_and_fish_complete_cluster_names(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    laptop.write("kreach.yaml", CLUSTERS)?;
    ["fish", "zsh"].into_iter().try_for_each(|shell| laptop.install(shell))?;
    let fish = laptop.program("fish -c").arg("kreach completions fish | source; complete -C 'kreach run sta'");
    ensure!(fish.ok()?.trim() == "staging");

    let start = r#"autoload compinit; compinit -u; eval "$(kreach completions zsh)"; PS1='ready> '"#;
    laptop.write(laptop.home().join(".zshrc"), start)?;
    let mut zsh = Terminal::start(laptop.program("zsh -i").env("TERM", "xterm"))?;
    zsh.expect("ready> ")?.send("kreach list pro\t\n")?.expect("CLUSTER")?.expect("prod-eu")?;
    zsh.send("exit\n")?.exits(0)
}

fn completions_and_man_pages_hold_only_public_commands(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    laptop.program("kreach man new/man1").ok()?;
    laptop.shell("ls new/man1").run()?.says("kreach.1")?.says("kreach-identity-who.1")?.never_says("help")?;
    let page = laptop.read("new/man1/kreach-run.1")?;
    ensure!(page.contains(r"[CLUSTER] \-\- <COMMAND>") && page.contains("terraform apply"), "{page}");
    laptop.program("kreach man new/man1/kreach.1").run()?.exited(1)?.says("new/man1/kreach.1")?;

    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        laptop.program("kreach completions").arg(shell).run()?.exited(0)?.says("KREACH_COMPLETE")?;
    }
    for line in ["KREACH_COMPLETE=fish kreach -- kreach ''", "cat new/man1/*"] {
        laptop.shell(line).run()?.exited(0)?.says("identity")?.never_says("__guard")?.never_says("__credential")?;
    }
    Ok(())
}

fn run_without_dashes_says_where_they_go(lab: &Lab) -> Result<()> {
    let laptop = Laptop::new(lab)?;
    for line in ["kreach run kubectl get pods", "kreach -v run prod kubectl -n a get pods", "kreach run k9s"] {
        laptop.program(line).run()?.exited(2)?.says("put `--` before the command")?;
    }
    for line in ["kreach run --lazzy -- k9s", "kreach check a b"] {
        laptop.program(line).run()?.exited(2)?.never_says("put `--`")?;
    }
    Ok(())
}
