//! `tf.UniformQuantized*` operations, `!tf_type.qint8` and its kin, and fake quantization.

use prost::Message;

use super::windows::{padding_of, steps};
use super::{flag, float, integer, one};
use crate::emitter::layers::Window;
use crate::emitter::{ADD, Emitter, MAXIMUM, MINIMUM, Size, axis_in};
use crate::error::Result;
use crate::import::tensorflow::messages::{self, ConvolutionDimensionNumbers, TensorProto};
use crate::import::translate::Translation;
use crate::ir::{
    Attribute, Convolution, ConvolutionDimensions, Element, Elements, FloatKind, Granularity, Operation, QuantizedType,
    Scalar, Storage, Type, Value,
};
use crate::solve::{Parameters, Range};

/// The integers behind one of TensorFlow's quantized types.
pub fn storage_of(ty: &Type) -> Option<Scalar> {
    let Some(Element::Opaque(name)) = ty.element() else { return None };
    let (sign, bits) = name.strip_prefix("!tf_type.q")?.split_once("int")?;
    let bits = bits.parse().ok().filter(|bits| [8, 16, 32].contains(bits))?;
    Some(if sign.is_empty() { Scalar::int(bits) } else { Scalar::unsigned(bits) })
}

/// The data of a `tf.Const`. Types that MLIR lacks come as a text TensorProto, in hex.
pub fn constant(op: &Operation) -> Result<Option<Elements>> {
    match op.attribute("value") {
        Some(Attribute::Elements(data)) => Ok(Some(data.clone())),
        Some(Attribute::Opaque(text)) if text.contains("tensor_proto") => {
            let bytes = text.split('"').find(|part| part.starts_with("0x")).and_then(|hex| const_hex::decode(hex).ok());
            let text = bytes.as_deref().and_then(|bytes| str::from_utf8(bytes.strip_prefix(b"tftensor$")?).ok());
            let tensor =
                messages::parse_text::<TensorProto>(text.ok_or_else(|| op.error("has a malformed `tensor_proto`"))?);
            tensor
                .and_then(|tensor| tensor.elements())
                .map(Some)
                .map_err(|error| op.error(format!("cannot be read: {}", error.message())))
        }
        _ => Ok(None),
    }
}

pub fn translate(e: &mut Emitter, name: &str, op: &Operation) -> Translation {
    let parameters = |e: &Emitter, role: &str, first: usize, of: Value| quantized_type(e, op, role, first, of);
    let typed = |e: &mut Emitter, role: &str, position: usize, first: usize| {
        let value = op.operands[position];
        parameters(e, role, first, value).map(|element| relabelled(e, value, element))
    };
    let result = op.results[0];
    let (twin, operands, element) = match (name, op.operands.len()) {
        ("FakeQuantWithMinMaxArgs", 1) | ("FakeQuantWithMinMaxVars" | "FakeQuantWithMinMaxVarsPerChannel", 3) => {
            return one(fake_quantize(e, op)?);
        }
        ("UniformQuantize", 3) => ("stablehlo.uniform_quantize", vec![op.operands[0]], parameters(e, "", 1, result)?),
        ("UniformRequantize", 5) => {
            ("stablehlo.uniform_quantize", vec![typed(e, "input_", 0, 1)?], parameters(e, "output_", 3, result)?)
        }
        ("UniformDequantize", 3) => ("stablehlo.uniform_dequantize", vec![typed(e, "", 0, 1)?], Scalar::F32.into()),
        ("UniformQuantizedDotHybrid" | "UniformQuantizedConvolutionHybrid", 4) => {
            let pair = [op.operands[0], typed(e, "rhs_", 1, 2)?];
            return one(contraction(e, op, pair, Scalar::F32.into())?);
        }
        ("UniformQuantizedDot" | "UniformQuantizedConvolution", 8) => {
            let pair = [typed(e, "lhs_", 0, 2)?, typed(e, "rhs_", 1, 4)?];
            return one(contraction(e, op, pair, parameters(e, "output_", 6, result)?)?);
        }
        ("UniformQuantizedAdd", 8) => {
            // Per-axis types cannot be broadcast, but their integers can.
            let pair = [op.operands[0], op.operands[1]].map(|value| stored(e, value));
            let pair = e.aligned(pair);
            let mut terms = Vec::new();
            for (value, (role, first)) in pair.into_iter().zip([("lhs_", 2), ("rhs_", 4)]) {
                let mut element = parameters(e, role, first, value)?;
                if let Element::Quantized(ty) = &mut element
                    && ty.granularity != Granularity::Tensor
                {
                    std::sync::Arc::make_mut(ty).granularity = Granularity::Axis(e.rank(value).saturating_sub(1));
                }
                terms.push(relabelled(e, value, element));
            }
            (ADD, terms, parameters(e, "output_", 6, result)?)
        }
        ("UniformQuantizedClipByValue", 5) => {
            let [x, low, high] = [0, 1, 2].map(|position| stored(e, op.operands[position]));
            let raised = e.combine(MAXIMUM, x, low);
            return one(e.combine(MINIMUM, raised, high));
        }
        _ => return Ok(None),
    };
    let ty = e.values[operands[0]].with_element(element);
    one(e.op(twin, &operands, ty))
}

/// The type that the operands from `first` on, and the attributes that start with `role`, give `value`.
fn quantized_type(e: &Emitter, op: &Operation, role: &str, first: usize, value: Value) -> Result<Element> {
    let [Some(scales), Some(zero_points)] = [first, first + 1].map(|position| e.data_of(op.operands[position])) else {
        return Err(op.error("needs constant scales and zero points"));
    };
    let ty = &e.values[value];
    let scalar = storage_of(ty).or(ty.element().and_then(Element::stored)).filter(|scalar| scalar.is_integer());
    let full = Storage::full(scalar.ok_or_else(|| op.error(format!("has {ty} where it needs quantized integers")))?);
    let setting = |name: &str, default| integer(op, &format!("{role}quantization_{name}"), default);
    let ty = QuantizedType {
        storage: Storage { min: setting("min_val", full.min)?, max: setting("max_val", full.max)?, ..full },
        expressed: FloatKind::F32,
        granularity: usize::try_from(setting("axis", -1)?).map_or(Granularity::Tensor, Granularity::Axis),
        scales: scales.numbers().collect(),
        zero_points: zero_points.numbers().map(|zero_point| zero_point as i64).collect(),
    };
    let has_scales =
        ty.scales.len() == ty.zero_points.len() && (ty.scales.len() == 1 || ty.granularity != Granularity::Tensor);
    let is_valid = has_scales
        && ty.scales.iter().all(|&scale| scale > 0.0 && scale.is_finite())
        && full.min <= ty.storage.min
        && ty.storage.min < ty.storage.max
        && ty.storage.max <= full.max;
    if is_valid {
        Ok(ty.into())
    } else {
        Err(op.error("has scales, zero points or limits that make no quantized type"))
    }
}

/// The same integers under another type.
fn relabelled(e: &mut Emitter, value: Value, element: Element) -> Value {
    let ty = e.values[value].with_element(element);
    match e.facts.constants.get(&value).cloned() {
        _ if ty == e.values[value] => value,
        Some(data) => e.op_with("stablehlo.constant", &[], ty, [("value", Attribute::Elements(data))]),
        None => e.op("stablehlo.bitcast_convert", &[value], ty),
    }
}

/// The integers of a quantized tensor; any other tensor as it is.
pub fn stored(e: &mut Emitter, value: Value) -> Value {
    e.values[value].quantized().map(|ty| ty.storage.scalar).map_or(value, |scalar| relabelled(e, value, scalar.into()))
}

fn contraction(e: &mut Emitter, op: &Operation, pair: [Value; 2], element: Element) -> Result<Value> {
    let mut emitted = Operation::new("stablehlo.dot", &pair, &[]);
    if op.name.contains("Convolution") {
        emitted.name = "stablehlo.convolution".into();
        convolution(e, op, pair)?.write_to(&mut emitted);
    }
    let result = e.inferred(emitted, pair[0], op)?;
    e.values[result] = e.values[result].with_element(element);
    Ok(result)
}

fn convolution(e: &mut Emitter, op: &Operation, [x, kernel]: [Value; 2]) -> Result<Convolution> {
    let rank = e.rank(x);
    let dimensions = match op.attribute("dimension_numbers") {
        Some(Attribute::String(bytes)) if !bytes.is_empty() => {
            ConvolutionDimensionNumbers::decode(&bytes[..]).ok().and_then(|numbers| numbers.dimensions())
        }
        _ => ConvolutionDimensions::from_roles([
            (0..rank).collect(),
            [1, 0].into_iter().chain(2..rank).collect(),
            (0..rank).collect(),
        ]),
    };
    let shape = e.values[kernel].shape().filter(|shape| shape.len() == rank && !shape.contains(&0));
    let (dimensions, shape) = dimensions
        .filter(|found| found.input_spatial.len() + 2 == rank)
        .zip(shape)
        .ok_or_else(|| op.error("has dimension numbers that do not fit its operands"))?;
    let list = |name| {
        if op.attribute(name).and_then(Attribute::as_axes).is_some_and(|list| list.is_empty()) {
            Ok(vec![1; rank - 2])
        } else {
            steps(op, name, rank - 2)
        }
    };
    let window = Window {
        sizes: dimensions.kernel_spatial.iter().map(|&axis| shape[axis]).collect(),
        strides: list("window_strides")?,
        dilations: list("rhs_dilation")?,
    };
    let input_dilation = list("lhs_dilation")?;
    let dilated = |(&axis, &dilation): (&usize, &usize)| match e.sizes(x)[axis] {
        Size::Fixed(size) => Size::Fixed((size - 1).saturating_mul(dilation as i64) + 1),
        size => size,
    };
    let sizes: Vec<_> = dimensions.input_spatial.iter().zip(&input_dilation).map(dilated).collect();
    let explicit =
        op.clone().with("explicit_paddings", op.attribute("explicit_padding").cloned().unwrap_or(Attribute::Unit));
    let padding: Option<_> = padding_of(&window, e, &explicit, &sizes)?
        .iter()
        .map(|ends| Some([ends[0].fixed()?, ends[1].fixed()?]))
        .collect();
    let groups = |name| integer(op, name, 1).map(|count| count.max(1) as usize);
    Ok(Convolution {
        padding: padding.ok_or_else(|| op.error("pads dynamic axes, which is not supported"))?,
        strides: window.strides,
        input_dilation,
        kernel_dilation: window.dilations,
        feature_groups: groups("feature_group_count")?,
        batch_groups: groups("batch_group_count")?,
        ..Convolution::plain(dimensions)
    })
}

/// A pair of casts on the grid that training used.
fn fake_quantize(e: &mut Emitter, op: &Operation) -> Result<Value> {
    let x = op.operands[0];
    let ranges: Vec<_> = match op.operands[1..].iter().map(|&end| e.data_of(end)).collect::<Vec<_>>()[..] {
        [] => vec![Range { min: float(op, "min", -6.0)?, max: float(op, "max", 6.0)? }],
        [Some(ref low), Some(ref high)] => {
            low.numbers().zip(high.numbers()).map(|(min, max)| Range { min, max }).collect()
        }
        _ => return Err(op.error("needs a constant range")),
    };
    let bits = integer(op, "num_bits", 8)?;
    if !(2..=16).contains(&bits)
        || ranges.is_empty()
        || !ranges.iter().all(|range| range.min <= range.max && (range.max - range.min).is_finite())
    {
        return Err(op.error("needs 2 to 16 bits and a finite range"));
    }
    let used = Storage::signed(bits as u8);
    let used = if flag(op, "narrow_range") { used.narrowed() } else { used };
    let storage = Storage { scalar: Scalar::int((bits as u8).next_power_of_two().max(4)), ..used };
    let (scales, zero_points) = ranges
        .iter()
        .map(|&range| Parameters::spanning(range, storage))
        .map(|grid| (grid.scale, grid.zero_point))
        .unzip();
    let granularity = if op.name.ends_with("PerChannel") {
        Granularity::Axis(axis_in(op, -1, e.rank(x))?)
    } else {
        Granularity::Tensor
    };
    let ty = e.ty(x);
    let codes = e.op(
        "quant.qcast",
        &[x],
        ty.with_element(QuantizedType { storage, expressed: FloatKind::F32, granularity, scales, zero_points }),
    );
    Ok(e.op("quant.dcast", &[codes], ty))
}
