//! Turns the messages of a chat into the text that a model was trained on, with its Hugging Face chat template.

use std::path::{Path, PathBuf};

use minijinja::value::Kwargs;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value};

use super::corpus::text_of;
use super::tokenizer::tokenizer_file;
use crate::data::files::extension_of;
use crate::data::read_text;
use crate::error::{Result, error};
use crate::options::{InputFile, Reading};

/// A template comes with a download, so it must not be able to loop for good.
const MOST_INSTRUCTIONS: u64 = 20_000_000;

/// Some templates tell the model the date. The same inputs must give the same result on any day.
const DATE: [(&str, &str); 6] =
    [("%Y", "2025"), ("%m", "01"), ("%d", "01"), ("%b", "Jan"), ("%B", "January"), ("%A", "Wednesday")];

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// Such as `bos_token`.
    special_tokens: Map<String, Value>,
}

/// Where Transformers keeps the special tokens and the template of `tokenizer`. The later one counts more.
pub fn template_files(tokenizer: &Path) -> [PathBuf; 2] {
    ["tokenizer_config.json", "chat_template.jinja"].map(|name| tokenizer_file(tokenizer).with_file_name(name))
}

impl ChatTemplate {
    /// `None` for a model without one.
    pub fn open(reading: &Reading) -> Result<Option<Self>> {
        let beside = reading.tokenizer.iter().filter_map(InputFile::on_disk).flat_map(template_files);
        let files = beside.filter(|path| path.is_file()).map(InputFile::from).chain(reading.chat_template.clone());
        let (mut found, mut special_tokens) = (None, Map::new());
        for file in files {
            let text = read_text(&file)?;
            if extension_of(file.name()) != "json" {
                found = Some((text, file));
                continue;
            }
            let config: Map<String, Value> = serde_json::from_str(&text)
                .map_err(|cause| error!("this is no JSON object: {cause}").in_file(&file))?;
            for (key, token) in config.iter().filter(|(key, token)| key.ends_with("_token") && !token.is_null()) {
                special_tokens.insert(key.clone(), text_of(token).into());
            }
            found = config.get("chat_template").and_then(default_template).map(|source| (source, file)).or(found);
        }
        let Some((source, file)) = found else { return Ok(None) };
        let environment =
            compiled(source).map_err(|cause| error!("cannot read the chat template: {cause}").in_file(file))?;
        Ok(Some(Self { environment, special_tokens }))
    }

    /// `tools` describes the functions that the model may call.
    pub fn render(&self, messages: &[Value], tools: Option<&Value>) -> Result<String> {
        let mut context = self.special_tokens.clone();
        context.insert("messages".into(), messages.iter().map(in_usual_form).collect());
        context.insert("tools".into(), tools.filter(|tools| tools.is_array()).cloned().unwrap_or_default());
        context.insert("add_generation_prompt".into(), false.into());
        let text = self.environment.get_template("chat").and_then(|template| template.render(context));
        text.map_err(|cause| error!("the chat template does not take this row: {cause}"))
    }
}

/// One template, or a list of named ones.
fn default_template(templates: &Value) -> Option<String> {
    let named = templates.as_array().and_then(|all| all.iter().find(|one| one["name"] == "default"));
    named.map_or(templates, |named| &named["template"]).as_str().map(str::to_owned)
}

/// With the settings and the additions that Transformers gives Jinja.
fn compiled(source: String) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(MOST_INSTRUCTIONS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| -> Result<String, _> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: String| {
        DATE.iter().fold(format, |text, (field, value)| text.replace(field, value))
    });
    // Jinja's own escapes for HTML.
    environment.add_filter("tojson", |value: minijinja::Value, _: Kwargs| serde_json::json!(value).to_string());
    // This pair of tags only marks what the assistant says.
    let mark = regex::Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})").expect("the pattern is valid");
    environment.add_template_owned("chat", mark.replace_all(&source, "${1}${2}with${3}").into_owned())?;
    Ok(environment)
}

/// With a `role` and a `content` that is plain text. ShareGPT's files have other keys and names.
fn in_usual_form(message: &Value) -> Value {
    let mut fields = message.as_object().cloned().unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    let role = match fields.get("role").or(fields.get("from")).and_then(Value::as_str) {
        None | Some("human") => "user",
        Some("gpt" | "bot") => "assistant",
        Some(other) => other,
    };
    fields.insert("role".into(), role.into());
    fields.insert("content".into(), text_of(message).into());
    fields.into()
}
