//! The operator's image for each architecture, as one OCI archive. It is what deploy/Dockerfile builds.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::archive::{self, Member, sha256};
use super::crates::Crates;
use super::platform::VERSION;
use super::release::{Build, Release};

/// `roots` is a PEM bundle, for the clouds' APIs.
pub(super) fn write(release: &Release, crates: &Crates, roots: &Path) -> Result<()> {
    let mut layout = Layout(vec![Member::file("oci-layout", json!({ "imageLayoutVersion": "1.0.0" }).to_string())]);
    let mut images = Vec::new();
    for build in release.builds.iter().filter(|build| build.platform.is_linux()) {
        let mut files = vec![
            Member::file("etc/ssl/certs/ca-certificates.crt", fs_err::read(roots)?),
            Member::program("usr/local/bin/kreach", &build.kreach)?,
        ];
        files.extend(crates.licence_files(build.platform)?.iter().map(|file| file.within("usr/share/doc/kreach")));
        images.push(layout.add_image(build, &archive::tar(&files)?)?);
    }
    if images.is_empty() {
        return Ok(());
    }
    let mut all = layout.add("index.v1+json", index(&images));
    all["annotations"] = json!({ "org.opencontainers.image.ref.name": VERSION });
    layout.0.push(Member::file("index.json", index(&[all])));
    release.write(&format!("kreach-{VERSION}-image.oci.tar"), &archive::tar(&layout.0)?)
}

struct Layout(Vec<Member>);

impl Layout {
    /// Gives the blob's descriptor.
    fn add(&mut self, kind: &str, content: Vec<u8>) -> Value {
        let digest = sha256(&content);
        let descriptor =
            json!({ "mediaType": media_type(kind), "digest": format!("sha256:{digest}"), "size": content.len() });
        self.0.push(Member::file(format!("blobs/sha256/{digest}"), content));
        descriptor
    }

    fn add_image(&mut self, build: &Build, layer: &[u8]) -> Result<Value> {
        let architecture = build.platform.architecture;
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            // The user, the port and the command are those of `kreach operator manifests`.
            "config": {
                "User": "65532:65532",
                "Env": ["PATH=/usr/local/bin"],
                "ExposedPorts": { "8080/tcp": {} },
                "Entrypoint": ["kreach"],
                "Cmd": ["operator"],
            },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", sha256(layer))] },
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": self.add("config.v1+json", config.to_string().into()),
            "layers": [self.add("layer.v1.tar+gzip", archive::gzip(layer)?)],
        });
        let mut descriptor = self.add("manifest.v1+json", manifest.to_string().into());
        descriptor["platform"] = json!({ "os": "linux", "architecture": architecture });
        Ok(descriptor)
    }
}

fn index(manifests: &[Value]) -> Vec<u8> {
    json!({ "schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": manifests }).to_string().into()
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}
