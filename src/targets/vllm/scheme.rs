//! How compressed-tensors describes a layer's format, and the tensors that it stores for one.

use ndarray::{Array2, ArrayView2, Axis};
use safetensors::Dtype;
use serde_json::{Value, json};

use super::shards::Stored;
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::solve::{Format, QuantizedMatrix, ScaleKind, Sharing};

#[derive(Clone, Copy, PartialEq)]
pub struct Scheme {
    pub weights: Format,
    /// They have 8 bits of the weights' kind, and a scale for each token.
    pub has_activations: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    /// Codes in 32-bit words, for the kernels that dequantize.
    Words,
    Bytes,
    Nvfp4,
    Mxfp4,
}

/// What NVFP4's scales are multiplied by to lie in `f8E4M3FN`. A power of two rounds none of them.
pub fn global_scale(largest_scale: f64) -> f64 {
    (FloatKind::F8E4M3FN.largest() / largest_scale).log2().floor().clamp(-100.0, 100.0).exp2()
}

impl Scheme {
    fn packing(self) -> Packing {
        match (self.weights.scale, self.weights.element.float) {
            (ScaleKind::Float(FloatKind::F8E4M3FN), _) => Packing::Nvfp4,
            (ScaleKind::Float(FloatKind::F8E8M0FNU), _) => Packing::Mxfp4,
            (_, None) if !self.has_activations => Packing::Words,
            _ => Packing::Bytes,
        }
    }

    /// As vLLM's own pages have it.
    pub fn name(self) -> String {
        let (bits, is_float) = (self.weights.bits(), self.weights.element.float.is_some());
        match (self.packing(), self.weights.sharing) {
            (Packing::Nvfp4, _) => "NVFP4A16".into(),
            (Packing::Mxfp4, _) => "MXFP4A16".into(),
            (Packing::Bytes, _) if is_float => "FP8".into(),
            (Packing::Bytes, _) => "W8A8".into(),
            (Packing::Words, Sharing::Group(size)) => format!("W{bits}A16 in groups of {size}"),
            (Packing::Words, _) => format!("W{bits}A16"),
        }
    }

    /// Transformers joins experts into stacks as it loads them. It fails on plain integers, and drops NVFP4's global scale.
    pub fn has_experts_in_transformers(self) -> bool {
        self.packing() == Packing::Words || (self.packing() == Packing::Bytes && self.weights.element.float.is_some())
    }

    pub fn format_name(self) -> &'static str {
        match self.packing() {
            Packing::Words => "pack-quantized",
            Packing::Bytes if self.weights.element.float.is_some() => "float-quantized",
            Packing::Bytes => "int-quantized",
            Packing::Nvfp4 => "nvfp4-pack-quantized",
            Packing::Mxfp4 => "mxfp4-pack-quantized",
        }
    }

    /// An entry of `config_groups`.
    pub fn group(self, targets: &[&str]) -> Value {
        let element = self.weights.element;
        let kind = if element.float.is_some() { "float" } else { "int" };
        let mut weights = json!({
            "num_bits": element.bits, "type": kind, "symmetric": element.symmetric, "strategy": "channel", "dynamic": false,
        });
        if let Sharing::Group(size) = self.weights.sharing {
            weights["strategy"] = if self.packing() == Packing::Nvfp4 { "tensor_group" } else { "group" }.into();
            weights["group_size"] = size.into();
        }
        match self.packing() {
            Packing::Nvfp4 => weights["scale_dtype"] = "torch.float8_e4m3fn".into(),
            Packing::Mxfp4 => weights["scale_dtype"] = "torch.uint8".into(),
            Packing::Words | Packing::Bytes => {}
        }
        let inputs = json!({ "num_bits": 8, "type": kind, "symmetric": true, "strategy": "token", "dynamic": true });
        let inputs = self.has_activations.then_some(inputs);
        json!({ "targets": targets, "format": self.format_name(), "weights": weights, "input_activations": inputs })
    }

    /// What stands for `layer.weight`. `matrix` has a column for each of its rows, and `floats` is the model's type.
    pub fn tensors(self, layer: &str, matrix: &QuantizedMatrix, floats: FloatKind, global_scale: f64) -> Vec<Stored> {
        let (codes, bits) = (matrix.codes.t(), self.weights.bits());
        let parameters = matrix.grid.parameters.t();
        let stored = |name: &str, dtype, shape: &[usize], bytes| Stored {
            key: format!("{layer}.{name}"),
            dtype,
            shape: shape.into(),
            bytes,
        };
        let scales = |kind: FloatKind, factor: f64| {
            Tensor::from_numbers(
                Scalar::Float(kind),
                parameters.shape(),
                parameters.iter().map(|grid| grid.scale * factor),
            )
        };
        let words = |name: &str, words: Array2<i32>| {
            stored(name, Dtype::I32, words.shape(), Tensor::new(words.shape(), words.iter().copied().collect()))
        };
        let nibbles = || {
            let shape = [codes.nrows(), codes.ncols() / 2];
            stored(
                "weight_packed",
                Dtype::U8,
                &shape,
                Tensor::new(&[codes.len() / 8], packed(codes, bits, 0).into_iter().collect()),
            )
        };
        let plain_scales = || Stored::of_floats(format!("{layer}.weight_scale"), scales(floats, 1.0));
        match self.packing() {
            Packing::Words => {
                let (bias, shape) = (1 << (bits - 1), vec![codes.nrows() as i64, codes.ncols() as i64]);
                let mut all = vec![words("weight_packed", packed(codes, bits, bias)), plain_scales()];
                all.push(stored("weight_shape", Dtype::I64, &[2], Tensor::new(&[2], shape)));
                if !self.weights.element.symmetric {
                    let zero_points = matrix.grid.parameters.mapv(|grid| grid.zero_point as i8);
                    all.push(words("weight_zero_point", packed(zero_points.view(), bits, bias).reversed_axes()));
                }
                all
            }
            Packing::Bytes => {
                let dtype = if self.weights.element.float.is_some() { Dtype::F8_E4M3 } else { Dtype::I8 };
                let bytes = Tensor::new(codes.shape(), codes.iter().copied().collect());
                vec![stored("weight", dtype, codes.shape(), bytes), plain_scales()]
            }
            Packing::Nvfp4 => vec![
                nibbles(),
                stored("weight_scale", Dtype::F8_E4M3, parameters.shape(), scales(FloatKind::F8E4M3FN, global_scale)),
                Stored::of_floats(format!("{layer}.weight_global_scale"), Tensor::new(&[1], vec![global_scale as f32])),
            ],
            Packing::Mxfp4 => {
                vec![
                    nibbles(),
                    stored("weight_scale", Dtype::U8, parameters.shape(), scales(FloatKind::F8E8M0FNU, 1.0)),
                ]
            }
        }
    }
}

/// Each row's `codes` plus `bias` in 32-bit words, the first in the lowest bits.
fn packed(codes: ArrayView2<i8>, bits: u8, bias: i32) -> Array2<i32> {
    let per_word = 32 / usize::from(bits);
    let mut words = Array2::zeros((codes.nrows(), codes.ncols().div_ceil(per_word)));
    for (mut words, codes) in words.outer_iter_mut().zip(codes.outer_iter()) {
        for (word, codes) in words.iter_mut().zip(codes.axis_chunks_iter(Axis(0), per_word)) {
            *word =
                codes.iter().rev().fold(0, |word, &code| word << bits | (i32::from(code) + bias) & ((1 << bits) - 1));
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_offset_and_fill_a_word_from_its_lowest_bits() {
        let codes = ndarray::array![[-8, 7, 0, 1, 2, 3, 4, -1, 5]];
        assert_eq!(packed(codes.view(), 4, 8), ndarray::array![[0x7CBA_98F0, 0xD]]);
        assert_eq!(packed(codes.view(), 8, 128)[[0, 0]].cast_unsigned(), 0x8180_8778);
    }
}
