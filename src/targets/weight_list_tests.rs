//! A toy target, to show that a new one takes this one file and its line in `registry.rs`.

use std::fmt::Write;
use std::sync::Arc;

use super::{Content, Lowered, Registration, Target, Written};
use crate::error::{Result, error};
use crate::options::Options;
use crate::options::spec::Preset;
use crate::rewrite::QuantizedModel;

pub static REGISTRATION: Registration = Registration {
    name: "weight-list",
    help: "One line for each weight",
    extensions: &["weights"],
    options: &[],
    new: |_| Ok(Box::new(WeightList)),
};

struct WeightList;

impl Target for WeightList {
    fn check_preset(&self, preset: Preset) -> Result<()> {
        if preset.bits().1.is_some() { Err(error!("a weight list has no place for {preset}")) } else { Ok(()) }
    }

    fn write(&self, model: &QuantizedModel, _: Lowered) -> Result<Written> {
        let mut list = String::new();
        for weight in model.weights()? {
            let (bits, bytes) = (weight.format.bits(), weight.bytes());
            writeln!(list, "{} {}x{} {bits} bits {bytes} bytes", weight.name, weight.rows, weight.channels).unwrap();
        }
        Ok(Content::Bytes(Arc::new(list.into_bytes())).into())
    }
}

#[test]
fn a_new_target_serves_the_main_job_and_convert() {
    let folder = tempfile::tempdir().unwrap();
    let options = |preset: Option<Preset>, name: &str| {
        let mut options = Options { output: Some(folder.path().join(name)), ..Options::default() };
        options.precision.preset = preset;
        options
    };
    let (model, read) =
        ("examples/digits/model.mlir", |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap());

    let report = crate::quantize(model, &options(Some(Preset::W8), "direct.weights")).unwrap().result.report.unwrap();
    let list = read("direct.weights");
    assert_eq!((list.lines().count(), report.weight_bytes()), (5, list.len() as u64));
    assert_eq!(list.lines().next(), Some("conv_0 9x16 8 bits 208 bytes"));

    let neutral = crate::quantize(model, &options(Some(Preset::W8), "neutral.mlir")).unwrap().result.module;
    crate::convert(neutral, &options(None, "converted.weights")).unwrap();
    assert_eq!(read("converted.weights"), list);

    let refusal = crate::quantize(model, &options(Some(Preset::W4a8), "other.weights")).err().unwrap();
    assert_eq!(refusal.message(), "a weight list has no place for w4a8");
}
