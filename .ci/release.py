#!/usr/bin/env python3
"""Builds one platform's release files: an archive, on Linux the relay's zip for Lambda, and a checksum of each.

Run it on that platform, because the binary itself writes the completions, the man pages and the zip.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
COMPLETIONS = {
    "bash": "share/bash-completion/completions/kreach",
    "fish": "share/fish/vendor_completions.d/kreach.fish",
    "zsh": "share/zsh/site-functions/_kreach",
}
LAMBDA_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "arm64"}


def run(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def notices(packages: list[dict[str, Any]], target: str) -> str:
    """The licences of the crates in the binaries, most of which ask to go with every copy."""
    tree = run("cargo", "tree", "--locked", "-p", "kreach", "--target", target, "--edges=normal", "--prefix=none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates_by_text: dict[str, list[str]] = {}
    for package in packages:
        if package["source"] and (package["name"], f"v{package['version']}") in used:
            files = sorted(Path(package["manifest_path"]).parent.iterdir())
            files = [it for it in files if it.is_file() and it.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))]
            texts = [file.read_text(encoding="utf-8", errors="replace") for file in files]
            for text in texts or ["These crates name their licence but do not carry its text."]:
                crate = f"{package['name']} {package['version']} ({package['license']})"
                crates_by_text.setdefault(text.strip(), []).append(crate)
    return "".join("\n".join(["=" * 80, *crates, "", text, "\n"]) for text, crates in crates_by_text.items())


def write_archive(archive: Path, programs: list[Path], third_party: str) -> None:
    """Laid out as a prefix, so that unpacking it into ~/.local or /usr/local installs everything."""

    def impersonal(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        entry.mode = 0o755 if entry.mode & 0o100 else 0o644
        return entry

    kreach = programs[0]
    files = {path: run(kreach, "completions", shell) for shell, path in COMPLETIONS.items()}
    files["share/doc/kreach/LICENSE"] = (ROOT / "LICENSE").read_text(encoding="utf-8")
    files["share/doc/kreach/THIRD-PARTY"] = third_party
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder)
        for path, text in files.items():
            (prefix / path).parent.mkdir(parents=True, exist_ok=True)
            (prefix / path).write_text(text, encoding="utf-8")
        run(kreach, "man", prefix / "share/man/man1")
        (prefix / "bin").mkdir()
        for program in programs:
            shutil.copy(program, prefix / "bin")
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            # No entries for folders: unpacking those would change the modes of the prefix's own.
            for file in sorted(file for file in prefix.rglob("*") if file.is_file()):
                tar.add(file, f"{archive.name.removesuffix('.tar.gz')}/{file.relative_to(prefix)}", filter=impersonal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="this machine's Rust target, such as x86_64-unknown-linux-musl")
    parser.add_argument("--binaries", type=Path, metavar="DIR", help="pack the binaries in DIR, and build nothing")
    parser.add_argument("--output", type=Path, metavar="DIR", default=ROOT / "target/dist", help="default: target/dist")
    parser.add_argument("--tag", help="stop unless this is `v` and the version in Cargo.toml")
    options = parser.parse_args()
    target, output = options.target, options.output.resolve()

    metadata = json.loads(run("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", target))
    version = next(package["version"] for package in metadata["packages"] if package["name"] == "kreach")
    if options.tag and options.tag != f"v{version}":
        sys.exit(f"the tag is {options.tag}, but the version in Cargo.toml is {version}")
    if not options.binaries:
        # `-p` leaves out the features that only the lab asks for.
        run("cargo", "build", "--release", "--locked", "-p", "kreach", "--target", target)
    binaries = (options.binaries or Path(metadata["target_directory"], target, "release")).resolve()

    output.mkdir(parents=True, exist_ok=True)
    programs, files = [binaries / "kreach"], [output / f"kreach-{version}-{target}.tar.gz"]
    if "linux" in target:
        architecture = LAMBDA_ARCHITECTURES[target.split("-")[0]]
        programs.append(binaries / "kreach-relay")
        files.append(output / f"kreach-relay-{version}-lambda-{architecture}.zip")
        run(programs[0], "relay", "package", "--binary", programs[1], "--architecture", architecture, "-o", files[1])
    write_archive(files[0], programs, notices(metadata["packages"], target))
    for file in files:
        Path(f"{file}.sha256").write_text(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n")
        print(file)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"release.py: {error}")
