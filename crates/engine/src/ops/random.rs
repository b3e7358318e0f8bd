//! Random numbers. The specification leaves the streams open; these depend on the operands and
//! the place in the file alone, so that a model gives the same results on every run.

use super::Call;
use crate::number::Number;
use crate::view::View;
use quantize_base::error::Result;
use quantize_base::limits::check_size;
use quantize_ir::{Attribute, Operation, Scalar, Tensor, require};

/// Threefry-2x32 with 20 rounds.
fn threefry(key: u64, counter: u64) -> u64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key as u32, (key >> 32) as u32, key as u32 ^ (key >> 32) as u32 ^ 0x1BD1_1BDA];
    let (mut low, mut high) = ((counter as u32).wrapping_add(keys[0]), ((counter >> 32) as u32).wrapping_add(keys[1]));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            low = low.wrapping_add(high);
            high = high.rotate_left(rotation) ^ low;
        }
        low = low.wrapping_add(keys[group % 3]);
        high = high.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(high) << 32 | u64::from(low)
}

/// `rng_bit_generator`. The first 64 bits of the state are the key, and the next 64 count.
pub fn bits(Call { op, inputs, shape, results, .. }: Call) -> Result<Vec<View>> {
    let state = inputs[0].to_tensor();
    let is_valid = state.scalar() == results[0] && state.scalar().is_integer() && state.data::<u8>().len() >= 16;
    require!(
        op,
        is_valid && !matches!(results[1], Scalar::Complex(_)),
        "needs an integer state of 128 bits or more, and a real result"
    );
    let mut words: [u64; 2] = bytemuck::pod_read_unaligned(&state.data::<u8>()[..16]);
    let count = shape.iter().product::<usize>() as u64;
    let stream = (0..count).map(|index| threefry(words[0], words[1].wrapping_add(index)));
    let output = match results[1] {
        Scalar::Float(kind) => {
            Tensor::from_bits(results[1], shape, stream.map(|bits| bits >> (64 - kind.bits()))).into()
        }
        scalar => i64::write(scalar, shape, stream.map(|bits| (bits >> (64 - scalar.bits())) as i64)),
    };
    words[1] = words[1].wrapping_add(count);
    let mut next = state;
    next.data_mut::<u8>()[..16].copy_from_slice(bytemuck::cast_slice(&words));
    Ok(vec![next.into(), output])
}

/// `rng`: uniform between `a` and `b`, or normal with mean `a` and deviation `b`.
pub fn sample(op: &Operation, a: &View, b: &View, shape: &[usize]) -> Result<View> {
    let (scalar, is_normal) = (a.scalar(), op.required("rng_distribution", Attribute::as_str)? == "NORMAL");
    let (a, b) = a.splat().zip(b.splat()).ok_or_else(|| op.error("needs two real scalars"))?;
    check_size(shape, scalar.bytes())?;
    let key = op.position.map_or(0, |position| position.line.into());
    let uniform = |counter: u64| (threefry(key, counter) >> 11) as f64 / (1u64 << 53) as f64;
    let indices = 0..shape.iter().product::<usize>() as u64;
    if is_normal {
        // The Box-Muller transform.
        let radius = |index: u64| (-2.0 * (1.0 - uniform(2 * index)).ln()).sqrt();
        let angle = |index: u64| std::f64::consts::TAU * uniform(2 * index + 1);
        return Ok(f64::write(scalar, shape, indices.map(|index| a + b * radius(index) * angle(index).cos())));
    }
    let numbers = indices.map(|index| a + (b - a) * uniform(index));
    let Scalar::Float(kind) = scalar else { return Ok(f64::write(scalar, shape, numbers.map(f64::floor))) };
    // Rounding must not reach the end of the interval.
    let rounded = numbers.map(|number| kind.decode(kind.encode(number)));
    Ok(f64::write(scalar, shape, rounded.map(|number| if number < b { number } else { a })))
}
