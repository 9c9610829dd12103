//! The files of one tunnel.

use std::io;
use std::path::{Path, PathBuf};

use kreach_os::locked_folder::LockedFolder;

use crate::proxy::ClientKind;

pub(super) struct RunFolder(LockedFolder);

impl RunFolder {
    pub(super) fn create() -> io::Result<Self> {
        LockedFolder::create().map(Self)
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.path().join("socket")
    }

    pub(super) fn kubeconfig(&self, kind: ClientKind) -> PathBuf {
        self.path().join(match kind {
            ClientKind::Ordinary => "kubeconfig",
            ClientKind::Terraform => "terraform.kubeconfig",
        })
    }
}
