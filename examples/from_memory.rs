//! Quantizes the bundled digit classifier through the library: `cargo run --example from_memory`.

use std::error::Error;

use quantize::ndarray::{Array4, Axis};
use quantize::{Module, Quantizer};

fn main() -> Result<(), Box<dyn Error>> {
    let module = Module::parse(include_str!("digits/model.mlir"))?;
    let pixels = npyz::NpyFile::new(&include_bytes!("../calibration/digits/calib.npy")[..])?.into_vec::<f32>()?;
    let images = Array4::from_shape_vec((pixels.len() / 64, 8, 8, 1), pixels)?;

    let quantizer = Quantizer::new().preset("w4a8")?.spec("[[unit]]\nlayer = 'classifier'\npreset = 'w8a8'")?;
    let (quantized, report) = quantizer.target("xla")?.quantize(module, images.axis_chunks_iter(Axis(0), 1))?;

    let mut text = Vec::new();
    quantized.write(&mut text)?;
    println!("{}\nThe module has {} bytes of text.", report.to_markdown()?, text.len());
    Ok(())
}
