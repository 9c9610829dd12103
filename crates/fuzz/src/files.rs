//! The files that people write.

use std::path::Path;

use kreach_input::{InputError, Text};
use kreach_reach::config::Config;
use miette::{GraphicalReportHandler, GraphicalTheme};

use crate::SECRET;

/// Saved again in another encoding, text reads the same. Errors in secret text quote none of it.
pub(crate) fn text(data: &[u8]) {
    let Ok(text) = Text::from_bytes("file", data) else { return };
    if !text.as_str().contains('\0') {
        let saved = format!("\u{feff}{}", text.as_str().replace('\n', "\r\n"));
        let utf16 = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [saved.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(Text::from_bytes("file", &bytes).expect("it is text").as_str(), text.as_str());
        }
    }
    if let Err(error) = text.secret().yaml_documents::<serde_json::Value>() {
        assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
    }
}

pub(crate) fn config(data: &[u8]) {
    show_any_error(data, |text| Config::parse(text, Path::new("/project")));
}

pub(crate) fn allowlist(data: &[u8]) {
    show_any_error(data, |text| kreach_access::allowlist::read(text, None));
}

/// An error's place must be one that can be drawn.
fn show_any_error<T>(data: &[u8], parse: fn(&Text) -> Result<T, InputError>) {
    if let Err(error) = Text::from_bytes("file", data).and_then(|text| parse(&text)) {
        let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none());
        handler.render_report(&mut String::new(), &error).expect("the error can be shown");
    }
}
