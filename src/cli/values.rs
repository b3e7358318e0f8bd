//! Parsers for the values of flags.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::calibrate::Shard;
use crate::choice::Choice;
use crate::options::spec::Preset;
use crate::report::render::Format;

/// Any value of `T` by its name, with its doc comment as help.
pub fn choice<T: Choice + Send + Sync>() -> impl TypedValueParser<Value = T> {
    choice_hiding(|_| false)
}

/// `float` serves rules in a spec. As a flag it works too, but is no thing to suggest.
pub fn preset() -> impl TypedValueParser<Value = Preset> {
    choice_hiding(|preset| preset == Preset::Float)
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

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("write a plain number, such as 1.5")
}

pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    let number = finite(text)?;
    if number < 0.0 { Err("the number cannot be negative") } else { Ok(number) }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.trim().parse::<ByteSize>().ok().map(|size| size.as_u64());
    // A smaller number has lost its unit.
    bytes
        .filter(|&bytes| bytes >= 1000)
        .ok_or("write a size such as 90MB, 1.2GB or 512KiB, with its unit, and a point for decimals")
}

pub fn shard(text: &str) -> Result<Shard, &'static str> {
    match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
        Some((Ok(index), Ok(count))) if index < count => Ok(Shard { index, count }),
        _ => Err("write I/N with I from 0 to N-1, such as 0/4"),
    }
}

pub fn report(text: &str) -> Result<(PathBuf, Format), &'static str> {
    let format = Format::of(text.as_ref()).ok_or("a report's name ends in .html, .json or .md")?;
    Ok((text.into(), format))
}

pub fn binding(text: &str) -> Result<(String, String), &'static str> {
    let (argument, key) = text.split_once('=').ok_or("expected ARG=KEY, such as arg0=pixel_values")?;
    Ok((argument.trim().trim_start_matches('%').to_owned(), key.trim().to_owned()))
}
