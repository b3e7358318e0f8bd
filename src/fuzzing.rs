//! What the targets in `fuzz/` call. Any result will do, but a panic, a hang or a runaway allocation will not.

use std::sync::LazyLock;

use quantize_onnx::ModelFile;

use crate::calibrate::Statistics;
use crate::data::{read_arrays, tfrecord};
use crate::engine::Plan;
use crate::error::Result;
use crate::ir::{Module, Tensor};
use crate::options::spec::{Flags, Spec};
use crate::solve::{Format, Method};
use crate::targets::gguf;
use crate::targets::mlir::storage;
use crate::targets::tensorflow::{TfSpec, TfStatistics};
use crate::transform::Network;
use crate::{import, limits, syntax};

static NETWORK: LazyLock<Network> = LazyLock::new(|| {
    let module = syntax::parse(include_bytes!("../tests/formats/v1/model.mlir"));
    module.and_then(|module| Network::new(module, None)).expect("the fixture is valid")
});

/// Text or bytecode.
pub fn module(bytes: &[u8]) -> Result<()> {
    _ = syntax::print(&storage::parse(bytes)?, &mut std::io::sink());
    Ok(())
}

/// Imports each function of a module, and runs it on zeros.
pub fn engine(bytes: &[u8]) -> Result<()> {
    within_low_limits(|| {
        let module = storage::parse(bytes)?;
        for function in module.functions.iter().take(4) {
            _ = run(module.clone(), &function.name);
        }
        Ok(())
    })
}

/// Imports an ONNX model, and runs it on zeros.
pub fn onnx(bytes: &[u8]) -> Result<()> {
    within_low_limits(|| run(ModelFile::decode(bytes.to_vec().into(), None)?.import(&|_| {})?, "main"))
}

fn run(module: Module, entry: &str) -> Result<()> {
    let model = import::import(module, Some(entry))?;
    let plan = Plan::new(&model.rest, &model.function, &[])?;
    let mut inputs = Vec::new();
    for ty in model.function.arguments().iter().map(|&argument| &model.function.values[argument]) {
        let Some((scalar, dims)) = ty.scalar().zip(ty.dims()) else { return Ok(()) };
        let shape: Vec<_> = dims.iter().map(|dim| dim.unwrap_or(3)).collect();
        limits::check_size(&shape, scalar.bytes())?;
        inputs.push(Tensor::zeros(scalar, &shape));
    }
    plan.run(&inputs).map(drop)
}

/// `bytes` are one record's message, and get the checksums that no fuzzer would find.
pub fn tfrecord(bytes: &[u8]) -> Result<()> {
    let checked = |data: &[u8]| [data, &tfrecord::checksum(data)].concat();
    let record = [checked(&(bytes.len() as u64).to_le_bytes()), checked(bytes)].concat();
    // The same bytes again stand for a second record, whose framing is damaged.
    let tail = if bytes.len().is_multiple_of(8) { bytes } else { &[] };
    within_low_limits(|| read_arrays(&file_with(&[&record, tail].concat(), ".tfrecord").path().into()).map(drop))
}

/// Ours or TensorFlow's.
pub fn statistics(bytes: &[u8]) -> Result<()> {
    if let Some(map) = TfStatistics::decode(bytes) {
        let mut network = NETWORK.clone();
        let settings = Spec::default().resolve(&Flags::default(), &network.units)?;
        return map.apply(&mut network, &settings);
    }
    let mut statistics = Statistics::decode(bytes)?;
    statistics.merge(&statistics.clone())?;
    let (methods, format) = (<Method as strum::VariantArray>::VARIANTS, Format::activation(8, false));
    for distribution in statistics.tensors.values().filter_map(|summary| summary.distribution()).take(2) {
        format.parameters(methods[bytes.len() % methods.len()].range(&distribution, format, Method::PERCENTILES));
    }
    Ok(())
}

/// Ours or TensorFlow's.
pub fn spec(bytes: &[u8]) -> Result<()> {
    let spec = match TfSpec::read(file_with(bytes, "").path())? {
        Some(spec) => spec.restate(&NETWORK.model.function, &NETWORK.units, &mut Vec::new())?.spec,
        None => Spec::parse(&String::from_utf8_lossy(bytes), "spec")?,
    };
    spec.resolve(&Flags::default(), &NETWORK.units).map(drop)
}

/// Reads a GGUF file, ties it to a model, and writes it again.
pub fn gguf(bytes: &[u8]) -> Result<()> {
    gguf::exercise(bytes, &NETWORK)
}

/// Work within the usual limits may rightly take minutes and gigabytes.
fn within_low_limits(job: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    limits::Limits { most_elements: 1 << 12, most_loop_trips: 20, ..Default::default() }.run(
        1,
        &limits::Cancel::default(),
        job,
    )
}

fn file_with(bytes: &[u8], suffix: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::with_suffix(suffix).expect("there is a folder for temporary files");
    std::fs::write(&file, bytes).expect("the file is writable");
    file
}
