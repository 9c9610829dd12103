//! Reads the files that people write: bounded in size, in whatever encoding their editor chose, with errors shown in
//! place. What a file means is left to the crate that owns its format. [`Ui`] asks them for what no file has.

mod error;
mod outline;
mod recovery;
mod text;
mod ui;
mod yaml;

pub use error::{InputError, nearest};
pub use outline::Outline;
pub use recovery::MAX_FAULTS;
pub use text::{MAX_FILE_BYTES, Text, refuse_content_as_path};
pub use ui::Ui;
