//! The keys and values of a GGUF file, in their order.
//!
//! The crate's own list refuses a key with a hyphen, which the name of many an architecture has.

use std::io::{Read, Write};

use gguf_rs_lib::GGUFError;
use gguf_rs_lib::format::{GGUFValueType, MetadataValue};

#[derive(Clone, Default)]
pub struct Metadata(Vec<(String, MetadataValue)>);

impl Metadata {
    pub fn read(file: &mut impl Read, count: u64) -> Result<Self, GGUFError> {
        let mut read_entry = |_| {
            let key = MetadataValue::read_from(file, GGUFValueType::String)?;
            let kind = MetadataValue::read_from(file, GGUFValueType::U32)?.as_u64().unwrap_or_default();
            let value = MetadataValue::read_from(file, GGUFValueType::from_u32(kind as u32)?)?;
            Ok((key.as_str().unwrap_or_default().to_owned(), value))
        };
        (0..count).map(&mut read_entry).collect::<Result<_, _>>().map(Self)
    }

    pub fn write(&self, file: &mut impl Write) -> Result<(), GGUFError> {
        for (key, value) in &self.0 {
            MetadataValue::String(key.clone()).write_to(file)?;
            MetadataValue::U32(value.value_type() as u32).write_to(file)?;
            value.write_to(file)?;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, key: &str) -> Option<&MetadataValue> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn set(&mut self, key: &str, value: MetadataValue) {
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.into(), value)),
        }
    }
}
