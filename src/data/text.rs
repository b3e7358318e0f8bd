//! Reads text files as editors and spreadsheets save them.

use crate::error::{Result, error};
use crate::options::InputFile;

/// UTF-8, or UTF-16 with its byte-order mark. Every line of the result ends in a plain `\n`.
pub fn read_text(file: &InputFile) -> Result<String> {
    let bytes = file.read()?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let Some(fault) = text.find(|letter| letter == '\0' || is_malformed && letter == char::REPLACEMENT_CHARACTER)
    else {
        return Ok(text);
    };
    Err(error!("the file's encoding is not UTF-8, nor UTF-16 with a byte-order mark")
        .at_line(text[..fault].matches('\n').count() as u32 + 1, None)
        .in_file(file)
        .help("save it as UTF-8"))
}
