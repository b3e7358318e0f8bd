//! Reads a spec from TOML or JSON, and points at its lines.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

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
        spec.rule_offsets = spec.find_rules()?;
        Ok(spec)
    }

    /// Where each rule starts.
    fn find_rules(&self) -> Result<Vec<usize>> {
        if !self.is_json() {
            let rules: Rules<toml::Spanned<IgnoredAny>> = self.read()?;
            return Ok(rules.unit.iter().map(|rule| rule.span().start).collect());
        }
        // A raw value is a slice of the text, so its address tells its place.
        let rules: Rules<&RawValue> = serde_json::from_str(&self.text).map_err(|cause| self.json_error(&cause))?;
        Ok(rules.unit.iter().map(|rule| rule.get().as_ptr() as usize - self.text.as_ptr() as usize).collect())
    }

    /// Whether it asks for what `--full-integer` does.
    pub fn is_full_integer(&self) -> bool {
        self.document.full_integer
    }

    /// Whether its top level says how many bits anything has.
    pub fn has_preset(&self) -> bool {
        self.document.preset.is_some() || self.document.activations.is_some()
    }

    /// Whether its top level says which weights share a scale.
    pub fn has_granularity(&self) -> bool {
        self.document.weights.is_some_and(|weights| weights.granularity.is_some() || weights.group_size.is_some())
    }

    pub fn has_scale_bits(&self) -> bool {
        let of_rules = self.document.unit.iter().map(|rule| rule.weights);
        of_rules.chain([self.document.weights]).flatten().any(|weights| weights.scale_bits.is_some())
    }

    fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        if self.is_json() {
            return serde_json::from_str(&self.text).map_err(|cause| self.json_error(&cause));
        }
        toml::from_str(&self.text)
            .map_err(|cause| self.syntax_error(cause.message(), cause.span().map_or(0, |span| span.start)))
    }

    fn json_error(&self, cause: &serde_json::Error) -> Error {
        let line_start: usize =
            self.text.split_inclusive('\n').take(cause.line().saturating_sub(1)).map(str::len).sum();
        let message = cause.to_string();
        let without_place = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        self.syntax_error(without_place, line_start + cause.column().saturating_sub(1))
    }

    fn syntax_error(&self, message: &str, offset: usize) -> Error {
        self.at_offset(explain(message, self.line_at(offset).1), offset)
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
    if message.starts_with("unknown ")
        && let [typed, known @ ..] = &quoted[..]
    {
        let what = if message.starts_with("unknown field") { "key" } else { "value" };
        let known: Vec<_> =
            known.iter().copied().filter(|name| !name.starts_with('$') && !name.contains('.')).collect();
        let closest = nearest(&typed.to_lowercase(), known.iter().copied());
        let error = error!("unknown {what} `{typed}`").note(format!("the {what}s here are {}", known.join(", ")));
        return match closest.first() {
            Some(name) => error.help(format!("did you mean `{name}`?")),
            None => error,
        };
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
