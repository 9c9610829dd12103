//! A back end that users keep themselves: finds a stack's checkpoint among its layouts and compressions.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::future::join_all;
use kreach_cloud::aws::Aws;
use kreach_cloud::aws::s3::Bucket;
use kreach_cloud::azure::Azure;
use kreach_cloud::azure::blob::{self, Container};
use kreach_cloud::{Object, variable};
use kreach_input::Text;
use kreach_net::Failure;
use kreach_net::http::MAX_REPLY_BYTES;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::options::ResourceUrl;
use super::workspace::Address;
use super::{Clouds, Error, bucket};

const SUFFIXES: [&str; 3] = [".json", ".json.gz", ".json.zst"];

pub(super) enum Store {
    Folder(PathBuf),
    S3 { aws: Aws, bucket: Bucket, prefix: String },
    Blob { azure: Azure, container: Container, prefix: String },
}

enum Lookup {
    Found(Object),
    Absent,
    /// Absent or forbidden: S3 gives one answer for both to a caller who may not list the bucket.
    Hidden(Failure),
}

impl Store {
    pub(super) async fn open(address: &Address, backend: &str, clouds: &Clouds) -> Result<Self, Error> {
        let url = ResourceUrl::parse(backend);
        let (name, prefix) = url.path.split_once('/').unwrap_or((url.path, ""));
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        match url.scheme {
            "file" => {
                let from_home = || Some(std::env::home_dir()?.join(Path::new(url.path).strip_prefix("~").ok()?));
                Ok(Self::Folder(from_home().unwrap_or_else(|| address.folder.join(url.path))))
            }
            "s3" => Ok(Self::S3 { aws: clouds.aws(url.aws_settings()).await?, bucket: bucket::s3(&url, name), prefix }),
            "azblob" => {
                let azure = clouds.azure()?;
                Ok(Self::Blob {
                    container: bucket::azblob(&url, name, &blob::domain(&azure), variable)?,
                    azure,
                    prefix,
                })
            }
            "" => Err(Failure::invalid(format!("the Pulumi back end {} is not a URL", address.backend_shown()))
                .with_hint("write it as `pulumi login` takes it, such as file://./state or s3://BUCKET")
                .into()),
            other => Err(Error::NeedsCli(format!("its {other}:// back end"))),
        }
    }

    /// The stack's state as stored, perhaps compressed.
    pub(super) async fn checkpoint(&self, address: &Address) -> Result<Bytes, Error> {
        if let Some(other) = address.organization.as_deref().filter(|name| *name != "organization") {
            let project = address.project.as_deref().unwrap_or(other);
            return Err(Failure::invalid(format!("{} has no organization `{other}`", address.backend_shown()))
                .with_hint(format!("outside Pulumi Cloud the name is organization/{project}/{}", address.stack))
                .into());
        }
        let legacy = format!(".pulumi/stacks/{}", address.stack);
        let scoped = address.project.as_ref().map(|project| format!(".pulumi/stacks/{project}/{}", address.stack));
        let stems = match self.get(".pulumi/meta.yaml").await? {
            Lookup::Found(meta) => match layout_version(&meta.content)? {
                0 => vec![legacy],
                1 => vec![scoped.ok_or_else(|| address.lacks_project())?],
                other => return Err(Error::NeedsCli(format!("version {other} of the back end's layout"))),
            },
            Lookup::Absent => vec![legacy],
            Lookup::Hidden(_) => scoped.into_iter().chain([legacy]).collect(),
        };
        let mut hidden = None;
        for stem in &stems {
            let mut found = Vec::new();
            for lookup in join_all(SUFFIXES.map(async |suffix| self.get(&format!("{stem}{suffix}")).await)).await {
                match lookup? {
                    Lookup::Found(object) => found.push(object),
                    Lookup::Hidden(failure) => drop(hidden.get_or_insert(failure)),
                    Lookup::Absent => {}
                }
            }
            // Turning compression on or off can leave an older twin behind.
            if let Some(newest) = found.into_iter().max_by_key(|object| object.modified) {
                return Ok(newest.content);
            }
        }
        Err(Error::Failed(hidden.unwrap_or_else(|| {
            let place = format!("{} has no {}.json", address.backend_shown(), stems[0]);
            Failure::missing(format!("the stack {} does not exist: {place}", address.name))
                .with_hint("check its name with `pulumi stack ls --all`, and give `backend` if it is kept elsewhere")
        })))
    }

    async fn get(&self, key: &str) -> Result<Lookup, Failure> {
        let object = match self {
            Self::Folder(folder) => read_file(&folder.join(key)).await?,
            Self::Blob { azure, container, prefix } => container.get(azure, &format!("{prefix}{key}")).await?,
            Self::S3 { aws, bucket, prefix } => match bucket.get(aws, &format!("{prefix}{key}")).await {
                Err(error) if error.code() == Some("AccessDenied") => return Ok(Lookup::Hidden(error.into())),
                Err(error) if matches!(error.code(), Some("PermanentRedirect" | "AuthorizationHeaderMalformed")) => {
                    return Err(Failure::from(error).with_hint("add the bucket's ?region=REGION to the back end"));
                }
                outcome => outcome?,
            },
        };
        Ok(object.map_or(Lookup::Absent, Lookup::Found))
    }
}

async fn read_file(path: &Path) -> Result<Option<Object>, Failure> {
    let reading = async {
        let file = tokio::fs::File::open(path).await?;
        let modified = file.metadata().await?.modified()?.try_into().ok();
        let mut content = Vec::new();
        file.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut content).await?;
        std::io::Result::Ok(Object { content: content.into(), modified })
    };
    match reading.await {
        Ok(object) if object.content.len() > MAX_REPLY_BYTES => {
            Err(Failure::invalid(format!("{} is larger than {} MiB", path.display(), MAX_REPLY_BYTES >> 20)))
        }
        Ok(object) => Ok(Some(object)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Failure::invalid(format!("cannot read {}: {error}", path.display()))),
    }
}

fn layout_version(meta: &[u8]) -> Result<u32, Failure> {
    #[derive(Deserialize)]
    struct Meta {
        version: u32,
    }
    let meta = Text::from_bytes(".pulumi/meta.yaml", meta).and_then(|text| text.yaml::<Meta>());
    Ok(meta.map_err(|error| Failure::invalid(error.to_string()))?.map_or(0, |meta| meta.version))
}
