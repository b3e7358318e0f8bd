//! Which options were given, and whether they go together.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Device, Options};
use crate::error::{Result, error, nearest};
use crate::flag::{self, DEVICE_JAX, Flag, TARGET, TUNE};

/// Each of the first options excludes each of the second.
const CONFLICTS: [(&[Flag], &[Flag]); 6] = [
    (&[flag::EMIT], &[flag::TARGET]),
    (&[flag::WITHOUT], &[flag::WRITE_SPEC]),
    (&[flag::LABELS], &[flag::NO_LABELS]),
    (&[flag::MAX_BITS], &[flag::MAX_SIZE]),
    (&[flag::MAX_BITS, flag::MAX_SIZE, flag::TF_COMPATIBLE], &[flag::TARGET_SQNR, flag::MAX_DROP]),
    (
        &[flag::TF_COMPATIBLE],
        &[
            flag::MAX_BITS,
            flag::MAX_SIZE,
            flag::FULL_INTEGER,
            flag::WRITE_SPEC,
            flag::QUANTIZE_STATE,
            flag::STATE,
            flag::TUNE,
        ],
    ),
];

fn fields_of(options: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(options) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

/// Those fields of `options`, or of one of their groups, that have a value.
pub fn values_in(options: &impl Serialize) -> Map<String, Value> {
    let is_unset = |value: &Value| value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
    fields_of(options).into_iter().filter(|(_, value)| !is_unset(value)).collect()
}

/// Their keywords.
pub fn given_in(options: &impl Serialize) -> Vec<String> {
    values_in(options).into_iter().map(|(keyword, _)| keyword).collect()
}

/// There, a word may be a number, or a list with commas.
fn as_on_command_line(word: &str) -> Value {
    let item = |text: &str| text.trim().parse().map_or_else(|_| text.trim().into(), Value::Number);
    if word.contains(',') { word.split(',').map(item).collect() } else { item(word) }
}

impl Options {
    /// From a JSON object of keywords. Unlike plain serde, this refuses an unknown keyword, and names the one whose
    /// value is bad.
    pub fn from_json(text: &str) -> Result<Self> {
        let unreadable = |cause| error!("cannot read the options: {cause}").of_usage();
        let mut keywords: Map<String, Value> = serde_json::from_str(text).map_err(unreadable)?;
        let known = fields_of(&Self::default());
        for (keyword, value) in &mut keywords {
            let flag = Flag::new(keyword);
            if !known.contains_key(keyword) {
                let likeliest = Flag::new(nearest(keyword, known.keys().map(String::as_str))[0]);
                return Err(error!("there is no option {flag}").help(format!("did you mean {likeliest}?")).of_usage());
            }
            let read = |value: &Value| Self::deserialize(serde_json::json!({ keyword: value }));
            let Err(cause) = read(value) else { continue };
            let cause = cause
                .to_string()
                .replace("a nonzero usize", "a whole number above 0")
                .replace("usize", "a whole number");
            let refusal = error!("invalid value {:.60} for {flag}: {cause:.200}", value.to_string()).of_usage();
            *value = value.as_str().map(as_on_command_line).filter(|value| read(value).is_ok()).ok_or(refusal)?;
        }
        Self::deserialize(Value::Object(keywords)).map_err(unreadable)
    }

    /// Refuses what no job takes, without reading a file. Each job starts with this.
    pub fn check(&self) -> Result<()> {
        let numbers = [
            (flag::TARGET_SQNR, self.target_sqnr, f64::MIN),
            (flag::MAX_DROP, self.max_drop, 0.0),
            (flag::MAX_BITS, self.max_bits, 0.0),
        ];
        for (flag, number, least) in numbers {
            if let Some(number) = number.filter(|number| !(least..=f64::MAX).contains(number)) {
                let rule = if number.is_finite() { "the number cannot be negative" } else { "write a plain number" };
                return Err(error!("invalid value {number} for {flag}: {rule}").of_usage());
            }
        }

        let given = given_in(self);
        let first_given =
            |flags: &'static [Flag]| flags.iter().find(|flag| given.iter().any(|name| name == flag.keyword));
        for (ones, others) in CONFLICTS {
            if let (Some(one), Some(other)) = (first_given(ones), first_given(others)) {
                return Err(error!("{one} cannot be used with {other}").of_usage());
            }
        }
        // Workers have only the built-in engine, and XLA counts no trips.
        if self.machine.device == Some(Device::Jax)
            && let Some(other) = first_given(&[flag::CLUSTER, flag::MAX_LOOP_TRIPS])
        {
            return Err(error!("{DEVICE_JAX} cannot be used with {other}").of_usage());
        }
        if self.tune && self.form.target.is_none() {
            return Err(error!("{TUNE} needs {TARGET}").of_usage());
        }
        Ok(())
    }
}
