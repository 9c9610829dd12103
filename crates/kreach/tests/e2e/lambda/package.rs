//! `kreach relay package`.

use anyhow::{Context, Result, ensure};
use kreach_lab::harness::Test;
use kreach_lab::{Lab, Laptop, tests};

/// Small, and taken for a Lambda function.
const PROGRAM: &str = r#"#include <stdlib.h>
int main(void) { return !getenv("AWS_LAMBDA_RUNTIME_API"); }"#;
const ARCHITECTURES: [&str; 2] = if cfg!(target_arch = "aarch64") { ["arm64", "x86_64"] } else { ["x86_64", "arm64"] };

pub(super) fn tests() -> Vec<Test> {
    tests![the_zip_is_reproducible_and_replaces_only_a_zip, a_binary_that_lambda_could_not_start_is_refused]
}

/// A laptop whose project holds `relay`, a program that needs only an old glibc, and the command that packs one.
fn with_program(lab: &Lab) -> Result<(Laptop, String)> {
    let laptop = Laptop::new(lab)?;
    let compile = lab.program("/usr/bin/env")?.env("PATH", std::env::var_os("PATH").context("PATH is not set")?);
    compile.args(["cc", "-x", "c", "-o", "relay", "-"]).current_dir(laptop.project()).input(PROGRAM).ok()?;
    Ok((laptop, format!("kreach relay package --architecture {}", ARCHITECTURES[0])))
}

fn the_zip_is_reproducible_and_replaces_only_a_zip(lab: &Lab) -> Result<()> {
    let (laptop, package) = with_program(lab)?;
    laptop.program(&package).args(["--binary", "relay", "-o", "a.zip"]).ok()?;
    laptop.shell("cp a.zip b.zip && cp relay copy && touch -t 200102030405 copy && chmod 600 copy").ok()?;
    laptop.program(&package).args(["--binary", "copy", "-o", "b.zip"]).env("TZ", "Asia/Tokyo").ok()?;
    let read = |name: &str| fs_err::read(laptop.project().join(name));
    ensure!(read("a.zip")? == read("b.zip")?);
    laptop.program("python -m zipfile -l a.zip").run()?.says("bootstrap")?.says("1980-01-01 00:00:00")?;

    laptop.program(&package).args(["--binary", "relay", "-o", "relay"]).run()?.exited(2)?.says("is not a zip")?;
    ensure!(read("relay")? == read("copy")?);
    Ok(())
}

fn a_binary_that_lambda_could_not_start_is_refused(lab: &Lab) -> Result<()> {
    let (laptop, package) = with_program(lab)?;
    let program = fs_err::read(laptop.project().join("relay"))?;
    let replaced = |old: &[u8], new: &[u8]| {
        let start = program.windows(old.len()).position(|window| window == old).context("the text is not there")?;
        anyhow::Ok([&program[..start], new, &program[start + new.len()..]].concat())
    };
    for (binary, reason) in [
        (b"\xcf\xfa\xed\xfe\x0c\0\0\x01 a Mach-O file".repeat(9), "not a 64-bit Linux executable"),
        (program[..program.len() / 2].to_vec(), "cut short"),
        (replaced(b"GLIBC_2.", b"GLIBC_2.38\0")?, "needs glibc 2.38"),
        (replaced(b"libc.so.6", b"libz.so.1")?, "needs libz.so.1"),
        (replaced(b"/ld-linux", b"/ld-musl-")?, "ld-musl"),
        (replaced(b"AWS_LAMBDA", b"OTHER")?, "is not kreach-relay"),
    ] {
        laptop.write("bad", binary)?;
        let outcome = laptop.program(&package).args(["--binary", "bad", "-o", "relay.zip"]).run()?;
        outcome.exited(2)?.says(reason)?.says("cargo rustc")?;
    }
    let other = laptop.program("kreach relay package --binary relay -o relay.zip --architecture").arg(ARCHITECTURES[1]);
    other.run()?.exited(2)?.says(&format!("it is built for {}", ARCHITECTURES[0]))?;
    laptop.program(&package).args(["-o", "relay.zip", "--binary"]).arg(lab.kreach()).run()?.exited(2)?;
    laptop.program(&package).args(["-o", "relay.zip", "--binary", "/dev/zero"]).run()?.exited(2)?;
    ensure!(!laptop.project().join("relay.zip").exists());
    Ok(())
}
