//! Reads a spec from TOML or JSON, and points at its lines.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::format::{Document, VERSION};
use crate::error::{Error, Result, error, nearest};

/// A spec file. The default one is empty.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub(super) document: Document,
    file: String,
    text: String,
    /// Where each rule starts in `text`.
    rule_offsets: Vec<usize>,
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

#[derive(Deserialize)]
struct Rules<Rule> {
    #[serde(default = "Vec::new")]
    unit: Vec<Rule>,
}

impl From<Document> for Spec {
    fn from(document: Document) -> Self {
        Self { document, ..Self::default() }
    }
}

impl Spec {
    /// Reads TOML, or JSON if the text starts with a brace. `file` names it in errors.
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let mut spec = Self { file: file.to_owned(), text: text.to_owned(), ..Self::default() };
        if let Some(version) = spec.read::<Versioned>()?.version.filter(|&version| version != VERSION) {
            let error = error!("this spec has version {version}, and this release reads version {VERSION}");
            let advice = if version > VERSION { "upgrade quantize" } else { "write `version = 1`" };
            return Err(spec.at_offset(error, text.find("version").unwrap_or(0)).help(advice));
        }
        spec.document = spec.read()?;
        spec.rule_offsets = if spec.is_json() {
            let rules =
                serde_json::from_str::<Rules<&serde_json::value::RawValue>>(text).map_or(Vec::new(), |all| all.unit);
            rules.iter().map(|rule| rule.get().as_ptr() as usize - text.as_ptr() as usize).collect()
        } else {
            spec.read::<Rules<toml::Spanned<IgnoredAny>>>()?.unit.iter().map(|rule| rule.span().start).collect()
        };
        Ok(spec)
    }

    fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let (message, offset) = if self.is_json() {
            let error = match serde_json::from_str(&self.text) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let line_start: usize =
                self.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let message = error.to_string();
            let message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned();
            (message, line_start + error.column().saturating_sub(1))
        } else {
            match toml::from_str(&self.text) {
                Ok(value) => return Ok(value),
                Err(error) => (error.message().to_owned(), error.span().map_or(0, |span| span.start)),
            }
        };
        Err(self.at_offset(explain(&message, self.line_at(offset).1), offset))
    }

    /// The number and the text of the line that holds `offset`.
    fn line_at(&self, offset: usize) -> (usize, &str) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        (before.matches('\n').count() + 1, self.text[start..].lines().next().unwrap_or_default())
    }

    fn at_offset(&self, error: Error, offset: usize) -> Error {
        let (number, line) = self.line_at(offset);
        let quoted: String = line.trim().chars().take(160).collect();
        error.at_line(number as u32, None).in_file(&self.file).note(format!("| {quoted}"))
    }

    /// Points `error` at `key` in rule number `rule`, or at the rule's start.
    pub(super) fn at_rule(&self, error: Error, rule: usize, key: &str) -> Error {
        let Some(&start) = self.rule_offsets.get(rule) else { return error };
        let body = &self.text[start..self.rule_offsets.get(rule + 1).map_or(self.text.len(), |&end| end.max(start))];
        let is_key = |&(position, _): &(usize, &str)| {
            let is_assigned = body[position + key.len()..].trim_start_matches(['"', ' ', '\t']).starts_with(['=', ':']);
            is_assigned && !self.line_at(start + position).1.trim_start().starts_with('#')
        };
        self.at_offset(error, start + body.match_indices(key).find(is_key).map_or(0, |(position, _)| position))
    }
}

/// Rewords a parser's message, and adds advice for the usual slips.
fn explain(message: &str, line: &str) -> Error {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    if let ([typed, known @ ..], true) = (&quoted[..], message.starts_with("unknown ")) {
        let what = if message.starts_with("unknown field") { "key" } else { "value" };
        let known: Vec<_> =
            known.iter().copied().filter(|name| !name.starts_with('$') && !name.contains('.')).collect();
        let closest = nearest(&typed.to_lowercase(), known.iter().copied());
        let error = error!("unknown {what} `{typed}`").note(format!("the {what}s here are {}", known.join(", ")));
        return closest.first().into_iter().fold(error, |error, name| error.help(format!("did you mean `{name}`?")));
    }
    let error = error!("{}", message.trim());
    if line.contains(['“', '”', '‘', '’', '„']) {
        error.help("replace the curly quotes with straight ones")
    } else if line.contains(['\u{a0}', '\u{2212}', '\u{200b}']) {
        error.help("the line holds a no-break space, a hidden character or a typographic minus; type it again")
    } else if line.trim() == "[unit]" {
        error.help("each rule starts with `[[unit]]`, in double brackets")
    } else if line.contains('\\') {
        error.help(r"inside double quotes a backslash is written twice, as in `\\d`")
    } else {
        error
    }
}
