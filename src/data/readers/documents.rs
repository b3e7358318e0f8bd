//! The tokens that a language model reads, document by document: text files, rows of text, chats, and token ids.

use std::path::PathBuf;

use rayon::prelude::*;
use serde_json::Value;

use super::chat::ChatTemplate;
use super::corpus::{Corpus, SENTENCE_KEYS, json_lines, table_of, text_of};
use super::tokenizer::Tokenizer;
use crate::data::files::{self, extension_of};
use crate::data::table::{JsonRow, parquet_rows};
use crate::data::{SampleOptions, read_text};
use crate::error::{Result, error};
use crate::flag::{CHAT_TEMPLATE, TOKENIZER};
use crate::options::InputFile;

const CHAT_KEYS: [&str; 3] = ["messages", "conversations", "conversation"];

/// Of a larger set, evenly spaced documents with about so many bytes for each wanted token are tokenized.
const BYTES_PER_WANTED_TOKEN: usize = 64;

pub struct Document {
    pub file: PathBuf,
    pub ids: Vec<u32>,
    /// The special tokens that a part of it must start with, if it is cut.
    pub opening: Vec<u32>,
}

enum Content {
    Text(String),
    /// It is one of many, so it must not run into the next.
    Row(String),
    /// With its special tokens written out.
    Chat(String),
    Tokens {
        ids: Vec<u32>,
        bos: Option<u32>,
    },
}

/// All of them, unless they hold far more than the `wanted` tokens.
pub fn documents(
    set: &InputFile,
    wanted: usize,
    options: &SampleOptions,
    notes: &mut Vec<String>,
) -> Result<Vec<Document>> {
    let tokenizer = options.reading.tokenizer.as_ref().map(|file| Tokenizer::open(file, None)).transpose()?;
    let mut contents = Vec::new();
    for file in files::find(set, true, notes)?.1 {
        let of_file = contents_of(&file, options, notes).map_err(|error| error.in_file(&file))?;
        contents.extend(of_file.into_iter().map(|content| (file.name().to_owned(), content)));
    }
    let bytes: usize = contents.iter().map(|(_, content)| content.bytes()).sum();
    let stride = (bytes / wanted.saturating_mul(BYTES_PER_WANTED_TOKEN)).max(1);
    let chosen = contents.into_par_iter().step_by(stride);
    chosen.map(|(file, content)| content.tokenized(file, tokenizer.as_ref())).collect()
}

fn contents_of(file: &InputFile, options: &SampleOptions, notes: &mut Vec<String>) -> Result<Vec<Content>> {
    let of_text = options.reading.input.iter().filter(|binding| binding.argument == SENTENCE_KEYS[0]);
    let columns: Vec<_> = of_text.map(|binding| binding.key.as_str()).collect();
    let mut rows = match extension_of(file.name()).as_str() {
        "txt" if columns.is_empty() => return Ok(vec![Content::Text(read_text(file)?)]),
        "jsonl" | "ndjson" => json_lines(file)?,
        "parquet" => parquet_rows(file.name())?,
        _ => return Ok(Corpus::read(file, &columns, notes)?.texts().map(|(_, text)| Content::Row(text)).collect()),
    };

    let has_chats = rows.iter().any(|row| messages_in(row, &columns).is_some());
    let template = if has_chats { ChatTemplate::open(&options.reading)? } else { None };
    if has_chats && template.is_none() {
        notes.push(format!("the chats in {file} are read as plain text, since no {CHAT_TEMPLATE} was found"));
    }
    let mut contents = Vec::new();
    for row in rows.extract_if(.., |row| ids_in(row, &columns).is_some() || messages_in(row, &columns).is_some()) {
        let content = match (messages_in(&row, &columns), &template) {
            (Some(messages), Some(template)) => template.render(&messages, row.fields.get("tools")).map(Content::Chat),
            (Some(messages), None) => Ok(Content::Row(text_of(&messages.into()))),
            (None, _) => tokens_of(&row, &columns),
        };
        contents.push((row.line, content.map_err(|error| error.at_line(row.line, None))?));
    }
    if !rows.is_empty() {
        let corpus = Corpus::of_table(table_of(file, rows), &columns, notes)?;
        contents.extend(corpus.texts().map(|(line, text)| (line, Content::Row(text))));
    }
    contents.sort_by_key(|(line, _)| *line);
    Ok(contents.into_iter().map(|(_, content)| content).collect())
}

/// The whole chat, or a prompt's messages followed by those of its completion. `chosen` are the user's columns.
fn messages_in(row: &JsonRow, chosen: &[&str]) -> Option<Vec<Value>> {
    let under = |key: &str| row.fields.get(key)?.as_array().filter(|items| items.first().is_some_and(Value::is_object));
    if !chosen.is_empty() {
        return under(chosen[0]).cloned();
    }
    let exchange = || Some(under("prompt")?.iter().chain(under("completion").into_iter().flatten()).cloned().collect());
    CHAT_KEYS.into_iter().find_map(under).cloned().or_else(exchange)
}

fn ids_in<'a>(row: &'a JsonRow, chosen: &[&str]) -> Option<&'a Vec<Value>> {
    let ids = row.fields.get(*chosen.first().unwrap_or(&"input_ids"))?.as_array()?;
    (chosen.is_empty() || ids.first().is_some_and(Value::is_number)).then_some(ids)
}

/// Without those that the row's `attention_mask` hides.
fn tokens_of(row: &JsonRow, chosen: &[&str]) -> Result<Content> {
    let as_id = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let is_hidden = |place: usize| row.fields.get("attention_mask").is_some_and(|mask| mask[place] == 0);
    let mut ids = Vec::new();
    for (_, id) in ids_in(row, chosen).into_iter().flatten().enumerate().filter(|(place, _)| !is_hidden(*place)) {
        ids.push(as_id(id).ok_or_else(|| {
            error!("{:.40} is no token id", id.to_string()).help("give one flat list of ids in each row")
        })?);
    }
    Ok(Content::Tokens { ids, bos: row.fields.get("bos_token_id").and_then(as_id) })
}

impl Content {
    fn bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Row(text) | Self::Chat(text) => text.len(),
            Self::Tokens { ids, .. } => size_of_val(&ids[..]),
        }
    }

    fn tokenized(self, file: PathBuf, tokenizer: Option<&Tokenizer>) -> Result<Document> {
        let mut opening = tokenizer.map_or(Vec::new(), |tokenizer| tokenizer.opening().to_vec());
        let tokenizer =
            || tokenizer.ok_or_else(|| error!("text needs {TOKENIZER} tokenizer.json").in_file(file.display()));
        let ids = match self {
            Self::Row(text) if opening.is_empty() && !text.ends_with('\n') => {
                tokenizer()?.encode_running_text(&(text + "\n"))?
            }
            Self::Text(text) | Self::Row(text) => tokenizer()?.encode_running_text(&text)?,
            Self::Chat(text) => tokenizer()?.encode_bare(&text)?,
            Self::Tokens { ids, bos } => {
                opening = bos.map_or(opening, |bos| vec![bos]);
                opening.retain(|id| ids.first() == Some(id));
                ids
            }
        };
        Ok(Document { file, ids, opening })
    }
}
