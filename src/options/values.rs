//! Reads the values of options: from the words of a command line, and from what serde is given.

use std::fmt;

use bytesize::ByteSize;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::spec::Preset;
use super::{Binding, ImageSize, Shard};
use crate::choice::Choice;
use crate::model::state::Link;

/// Any value of `T` by its name, with its doc comment as help.
pub fn choice<T: Choice + Send + Sync>() -> impl TypedValueParser<Value = T> {
    choice_hiding(|_| false)
}

/// `float` serves rules in a spec, and is no thing to suggest. The other two only label what llama.cpp has written.
pub fn preset() -> impl TypedValueParser<Value = Preset> {
    choice_hiding(|preset| matches!(preset, Preset::Float | Preset::Q4_1 | Preset::Q5_1))
}

fn choice_hiding<T: Choice + Send + Sync>(is_hidden: fn(T) -> bool) -> impl TypedValueParser<Value = T> {
    let described = |&value: &T| {
        let possible = PossibleValue::new(value.name()).hide(is_hidden(value));
        match value.get_documentation() {
            Some(help) => possible.help(help.trim().replace('\n', " ")),
            None => possible,
        }
    };
    PossibleValuesParser::new(T::VARIANTS.iter().map(described))
        .try_map(|name| T::from_name(&name).ok_or("unknown name"))
}

pub fn number(text: &str) -> Result<f64, &'static str> {
    text.parse().map_err(|_| "write a plain number, such as 1.5")
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.trim().parse::<ByteSize>().ok().map(|size| size.as_u64());
    // A smaller number has lost its unit.
    bytes
        .filter(|&bytes| bytes >= 1000)
        .ok_or("write a size such as 90MB, 1.2GB or 512KiB, with its unit, and a point for decimals")
}

pub fn from_name<T: Choice>(name: &str) -> Result<T, String> {
    let names = || T::VARIANTS.iter().map(|value| value.name()).collect::<Vec<_>>().join(", ");
    T::from_name(name).ok_or_else(|| format!("choose one of {}", names()))
}

pub fn by_name<'de, D: Deserializer<'de>, T: Choice>(deserializer: D) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(deserializer)?.as_deref().map(from_name).transpose().map_err(D::Error::custom)
}

pub fn as_name<S: Serializer, T: Choice>(value: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
    value.map(Choice::name).serialize(serializer)
}

pub fn size_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let value = Option::<Value>::deserialize(deserializer)?;
    value.map(|value| size(&text_of(&value))).transpose().map_err(D::Error::custom)
}

/// For a flag that may be repeated: one value, a list, or a map whose entries stand for `KEY=VALUE`.
pub fn one_or_many<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let values = match Value::deserialize(deserializer)? {
        Value::Array(values) => values,
        Value::Object(entries) => {
            entries.iter().map(|(key, value)| format!("{key}={}", text_of(value)).into()).collect()
        }
        value => vec![value],
    };
    values.into_iter().map(|value| T::deserialize(value).map_err(D::Error::custom)).collect()
}

/// As a command line would have it: `[224, 224]` is `224,224`.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Serde takes these types as the text that the command line takes.
macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                text_of(&Value::deserialize(deserializer)?).parse().map_err(D::Error::custom)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}
as_text!(Binding, ImageSize, Link, Shard);

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
