//! Fourier transforms. ONNX keeps the real and the imaginary part on a last axis.

use quantize_base::error::Result;
use quantize_emitter::{DIVIDE, Emitter, MULTIPLY, SUBTRACT, Size, axis_in, of};
use quantize_ir::{Attribute, FloatKind, Scalar, Type, Value};

use super::Rule::One;
use super::movement::{equal_parts, move_axis, with_unit_axes};
use super::{Node, Rules};

pub const RULES: Rules = &[("DFT", One(dft)), ("STFT", One(stft))];

const COMPLEX: Scalar = Scalar::Complex(FloatKind::F32);

/// `x` without its last axis, as `f32` or as complex numbers.
fn numbers(e: &mut Emitter, node: &Node, x: Value) -> Result<Value> {
    let (x, last) = (e.convert(x, Scalar::F32), e.rank(x) - 1);
    match e.dims(x)[last] {
        Some(1) => Ok(e.squeeze(x, &[last])),
        Some(2) => {
            let parts = equal_parts::<2>(e, node, x)?.map(|part| e.squeeze(part, &[last]));
            let ty = e.values[parts[0]].with_element(COMPLEX);
            let joined = e.op("stablehlo.complex", &parts, ty);
            Ok(e.shaped_like(joined, &parts))
        }
        _ => Err(node.error(format!("needs a last axis of 1 or 2, but takes {}", e.values[x]))),
    }
}

/// Transforms the last axis of `x` to or from `length` samples. The result has a further axis for its parts.
fn transformed(e: &mut Emitter, node: &Node, mut x: Value, length: Size, is_one_sided: bool) -> Result<Value> {
    let length = length
        .dim()
        .filter(|&length| length > 0)
        .ok_or_else(|| node.unsupported("has a length that is no constant"))?;
    let (mut sizes, last, half) = (e.sizes(x), e.rank(x) - 1, length / 2 + 1);
    let (kind, from, to) = match (node.flag("inverse"), is_one_sided) {
        (false, false) => ("FFT", length, length),
        (true, false) => ("IFFT", length, length),
        (false, true) if e.scalar_of(x) == COMPLEX => {
            return Err(node.unsupported("takes one side of a complex signal"));
        }
        (false, true) => ("RFFT", length, half),
        (true, true) => ("IRFFT", half, length),
    };
    if kind != "RFFT" {
        x = e.convert(x, COMPLEX);
    }
    let (zero, mut padding) = (e.number_like(0.0, x), vec![[Size::ZERO; 3]; sizes.len()]);
    padding[last][1] = e.calculate(SUBTRACT, Size::of(from), sizes[last]);
    x = e.pad(x, zero, &padding);

    sizes[last] = Size::of(to);
    let scalar = if kind == "IRFFT" { Scalar::F32 } else { COMPLEX };
    let ty = Type::ranked(sizes.iter().map(|size| size.dim()).collect(), scalar);
    let attributes =
        [("fft_type", Attribute::stablehlo_enum("fft_type", kind)), ("fft_length", Attribute::axes(&[length]))];
    let spectrum = e.op_with("stablehlo.fft", &[x], ty.clone(), attributes);
    let mut parts = match scalar {
        COMPLEX => ["stablehlo.real", "stablehlo.imag"]
            .map(|part| e.op(part, &[spectrum], ty.with_element(Scalar::F32)))
            .into(),
        _ => vec![spectrum],
    };
    for part in &mut parts {
        e.with_sizes(*part, &sizes);
        *part = with_unit_axes(e, *part, &[last + 1]);
    }
    let result = e.join(&node.op, &parts, last + 1)?;
    Ok(e.convert(result, e.scalar_of(node.input(0)?)))
}

fn dft(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (input, is_one_sided) = (node.ranked(e, 0, 2..)?, node.flag("onesided"));
    let axis = node.optional(2).map_or(Ok(-2), |axis| e.integer(&node.op, axis))?;
    let (axis, last) = (axis_in(&node.op, axis, e.rank(input))?, e.rank(input) - 2);
    if axis > last {
        return Err(node.error("cannot transform its last axis"));
    }
    let size = e.sizes(input)[axis];
    let length = match node.optional(1) {
        Some(length) => e.list(&node.op, length, 1)?[0],
        None if is_one_sided && node.flag("inverse") => e.sum(&[size, size, Size::Fixed(-2)]),
        None => size,
    };
    let x = numbers(e, node, input)?;
    let rows = move_axis(e, x, axis, last);
    let result = transformed(e, node, rows, length, is_one_sided)?;
    Ok(move_axis(e, result, last, axis))
}

fn stft(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (input, window) = (node.ranked(e, 0, 2..=3)?, node.optional_ranked(e, 2, 1..=1)?);
    let signal = if e.rank(input) == 2 { e.convert(input, Scalar::F32) } else { numbers(e, node, input)? };
    let (step, samples) = (e.list(&node.op, node.input(1)?, 1)?[0], e.sizes(signal)[1]);
    let length = match (window, node.optional(3)) {
        (Some(window), _) => e.sizes(window)[0],
        (None, Some(length)) => e.list(&node.op, length, 1)?[0],
        (None, None) => samples,
    };
    let span = e.calculate(SUBTRACT, samples, length);
    let steps = e.calculate(DIVIDE, span, step);
    let grid = [e.sum(&[steps, Size::ONE]), length];
    let ([frame, offset], step) =
        ([0, 1].map(|axis| e.positions(&grid, axis, Scalar::I32)), e.size_value(step, Scalar::I32));
    let places = e.compute(of(frame) * step + offset);
    let mut frames = e.take(&node.op, signal, places, 1, 0)?;
    if let Some(window) = window {
        let window = e.convert(window, e.scalar_of(frames));
        frames = e.combine(MULTIPLY, frames, window);
    }
    transformed(e, node, frames, length, node.int("onesided", 1) != 0)
}
