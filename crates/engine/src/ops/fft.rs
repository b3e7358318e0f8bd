//! Fourier transforms of any length, in double precision.

use std::f64::consts::PI;

use num_complex::Complex64;

use super::Call;
use crate::number::Number;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::Attribute;

pub fn fft(Call { op, inputs, shape, results, .. }: Call) -> Result<View> {
    let kind = op.required("fft_type", Attribute::as_str)?;
    let (rank, is_inverse) = (shape.len(), kind.starts_with('I'));
    if shape.contains(&0) {
        return Ok(Complex64::write(results[0], shape, []));
    }
    let mut axes: Vec<_> = (rank - op.required("fft_length", Attribute::as_axes)?.len()..rank).collect();
    // The last axis, which a real transform halves, goes first on the way in and last on the way out.
    if !is_inverse {
        axes.reverse();
    }
    let (mut data, mut sizes) = (Complex64::read(&inputs[0]), inputs[0].shape.clone());
    for axis in axes {
        let (from, to, inner) = (sizes[axis], shape[axis], sizes[axis + 1..].iter().product::<usize>());
        let length = from.max(to);
        let transform = Transform::new(length);
        let mut result = vec![Complex64::ZERO; data.len() / from * to];
        for line in 0..data.len() / from {
            let at = |size: usize, index: usize| (line / inner * size + index) * inner + line % inner;
            let element =
                |index| if index < from { data[at(from, index)] } else { data[at(from, length - index)].conj() };
            let signal = (0..length).map(element).map(|z| if is_inverse { z.conj() } else { z });
            for (index, z) in transform.apply(signal.collect()).into_iter().take(to).enumerate() {
                result[at(to, index)] = if is_inverse { z.conj() / length as f64 } else { z };
            }
        }
        (data, sizes[axis]) = (result, to);
    }
    Ok(Complex64::write(results[0], shape, data))
}

/// A forward transform. Bluestein's method turns any length into a convolution of a power of two.
struct Transform {
    twiddles: Vec<Complex64>,
    /// The chirp and the spectrum of its conjugate, unless the length is a power of two.
    chirp: Option<(Vec<Complex64>, Vec<Complex64>)>,
}

impl Transform {
    fn new(length: usize) -> Self {
        let size = if length.is_power_of_two() { length } else { (2 * length).next_power_of_two() };
        let twiddles = (0..size / 2)
            .map(|k| if 4 * k == size { -Complex64::I } else { Complex64::cis(-2.0 * PI * k as f64 / size as f64) });
        let mut transform = Self { twiddles: twiddles.collect(), chirp: None };
        if size != length {
            let chirp: Vec<_> =
                (0..length).map(|k| Complex64::cis(-PI * (k * k % (2 * length)) as f64 / length as f64)).collect();
            let mut filter: Vec<_> =
                (0..size).map(|k| chirp.get(k.min(size - k)).map_or(Complex64::ZERO, Complex64::conj)).collect();
            transform.by_halves(&mut filter);
            transform.chirp = Some((chirp, filter));
        }
        transform
    }

    fn apply(&self, mut signal: Vec<Complex64>) -> Vec<Complex64> {
        let Some((chirp, filter)) = &self.chirp else {
            self.by_halves(&mut signal);
            return signal;
        };
        for (z, factor) in signal.iter_mut().zip(chirp) {
            *z *= factor;
        }
        signal.resize(filter.len(), Complex64::ZERO);
        self.by_halves(&mut signal);
        for (z, factor) in signal.iter_mut().zip(filter) {
            *z = (*z * factor).conj();
        }
        self.by_halves(&mut signal);
        signal.iter().zip(chirp).map(|(z, factor)| z.conj() * factor / filter.len() as f64).collect()
    }

    fn by_halves(&self, signal: &mut [Complex64]) {
        let (size, levels) = (signal.len(), signal.len().ilog2());
        for index in 1..size {
            let mirrored = index.reverse_bits() >> (usize::BITS - levels);
            if index < mirrored {
                signal.swap(index, mirrored);
            }
        }
        for half in (0..levels).map(|level| 1 << level) {
            for (low, high) in signal.chunks_mut(2 * half).map(|block| block.split_at_mut(half)) {
                for ((a, b), twiddle) in low.iter_mut().zip(high).zip(self.twiddles.iter().step_by(size / (2 * half))) {
                    (*a, *b) = (*a + *b * twiddle, *a - *b * twiddle);
                }
            }
        }
    }
}
