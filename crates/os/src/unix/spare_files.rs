//! Files that are set aside, so that a command can still be stopped when connections have taken all the others.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use nix::libc::{EMFILE, ENFILE};

use super::files::NULL_DEVICE;
use crate::lock;

const SPARE_FILES: usize = 8;

static SPARE: Mutex<Vec<File>> = Mutex::new(Vec::new());

pub fn reserve_files() {
    let files = std::iter::repeat_with(|| File::open(NULL_DEVICE)).take(SPARE_FILES).flatten().collect();
    *lock(&SPARE) = files;
}

pub(crate) fn with_spare_files<T>(read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match read() {
        Err(error) if is_out_of_files(&error) => {
            lock(&SPARE).clear();
            let outcome = read();
            reserve_files();
            outcome
        }
        outcome => outcome,
    }
}

pub(super) fn is_out_of_files(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE))
}
