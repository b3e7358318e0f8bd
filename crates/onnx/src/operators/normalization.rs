//! Batch, layer, group and other normalizations, ONNX Runtime's fused ones included.

use quantize_base::error::Result;
use quantize_emitter::layers::Window;
use quantize_emitter::movement::tile;
use quantize_emitter::reductions::mean;
use quantize_emitter::{ADD, DIVIDE, Emitter, MULTIPLY, Size, of};
use quantize_ir::{Attribute, FloatKind, Scalar, Value, other_axes};

use super::Rule::{Many, One};
use super::elementwise::{POWER, SQRT, plus, widened};
use super::indexing::wrapped;
use super::movement::with_unit_axes;
use super::reductions::reduced;
use super::{Node, Rules};

pub const RULES: Rules = &[
    ("BatchNormalization", Many(batch_norm)),
    ("LayerNormalization RMSNormalization SimplifiedLayerNormalization", Many(layer_norm)),
    ("InstanceNormalization GroupNormalization", One(group_norm)),
    ("MeanVarianceNormalization", One(mean_variance_norm)),
    ("LpNormalization", One(lp_norm)),
    ("LRN", One(local_response_norm)),
    ("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization", Many(skip_norm)),
    ("com.microsoft.EmbedLayerNormalization", Many(embedding_norm)),
];

fn batch_norm(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    if node.int("spatial", 1) == 0 || node.gives(1) && !node.flag("training_mode") {
        return Err(node
            .unsupported("is in an older opset's training mode")
            .help("export the model in evaluation mode"));
    }
    let x = node.ranked(e, 0, 2..)?;
    let mut operands = node.first::<5>()?.map(|input| e.convert(input, e.scalar_of(x)));
    let mut running = Vec::new();
    if node.flag("training_mode") {
        let (axes, momentum) = (other_axes(e.rank(x), &[1]), node.float("momentum", 0.9));
        let [_, centre, variance] = moments(e, x, &axes, true);
        for (operand, moment) in operands[3..].iter_mut().zip([centre, variance]) {
            let moment = e.squeeze(moment, &axes);
            let moment = e.convert(moment, e.scalar_of(x));
            running.push(e.compute(of(*operand) * momentum + of(moment) * (1.0 - momentum)));
            *operand = moment;
        }
    }
    let epsilon = Attribute::Float(FloatKind::F32.encode(node.float("epsilon", 1e-5)), FloatKind::F32);
    let (ty, attributes) = (e.ty(x), [("epsilon", epsilon), ("feature_index", Attribute::i64(1))]);
    let result = e.op_with("stablehlo.batch_norm_inference", &operands, ty, attributes);
    Ok([vec![e.shaped_like(result, &[x])], running].concat())
}

/// `x` less its mean if it `centres`, and that mean and the variance with their axes kept. Half floats are widened.
fn moments(e: &mut Emitter, x: Value, axes: &[usize], centres: bool) -> [Value; 3] {
    let kept_mean = |e: &mut Emitter, terms| {
        let result = mean(e, terms, axes);
        with_unit_axes(e, result, axes)
    };
    let x = widened(e, x);
    let centre = kept_mean(e, x);
    let deviation = if centres { e.compute(of(x) - centre) } else { x };
    let squares = e.binary(MULTIPLY, deviation, deviation);
    [deviation, centre, kept_mean(e, squares)]
}

/// `x` at unit variance over the axes from `first` on, its mean, and the inverse of its deviation.
fn standardized(e: &mut Emitter, x: Value, first: usize, centres: bool, epsilon: f64) -> [Value; 3] {
    let [deviation, centre, variance] = moments(e, x, &(first..e.rank(x)).collect::<Vec<_>>(), centres);
    let inverse = e.compute((of(variance) + epsilon).then("stablehlo.rsqrt"));
    let result = e.combine(MULTIPLY, deviation, inverse);
    [e.convert(result, e.scalar_of(x)), centre, inverse]
}

fn affine(e: &mut Emitter, x: Value, scale: Value, bias: Option<Value>) -> Value {
    let x = e.convert(x, e.scalar_of(scale));
    let scaled = e.combine(MULTIPLY, x, scale);
    plus(e, scaled, bias)
}

fn layer_norm(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let ([x, scale], centres) = (node.first()?, node.kind() == "LayerNormalization");
    let [result, centre, inverse] = standardized(e, x, node.axis(-1, e.rank(x))?, centres, node.float("epsilon", 1e-5));
    let result = affine(e, result, scale, node.optional(2));
    let [centre, inverse] = [centre, inverse].map(|moment| e.convert(moment, Scalar::F32));
    Ok(if centres { vec![result, centre, inverse] } else { vec![result, inverse] })
}

fn group_norm(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, epsilon) = (node.ranked(e, 0, 2..)?, node.float("epsilon", 1e-5));
    let (sizes, mut factors) = (e.sizes(x), [node.ranked(e, 1, 1..=1)?, node.ranked(e, 2, 1..=1)?]);
    let mut grouped = x;
    if node.kind() == "GroupNormalization" {
        let groups = Size::of(node.count("num_groups")?);
        let (members, pixels) = (e.calculate(DIVIDE, sizes[1], groups), e.product(&sizes[2..]));
        grouped = e.reshape_to(x, &[sizes[0], groups, members, pixels]);
        // Before opset 21, a group had one scale and one bias.
        for factor in factors.iter_mut().filter(|_| members != Size::ONE) {
            if e.sizes(*factor) == [groups] {
                let column = e.unsqueeze(*factor, 1);
                let table = tile(e, column, &[Size::ONE, members]);
                *factor = e.reshape_to(table, &sizes[1..2]);
            }
        }
    }
    let [result, ..] = standardized(e, grouped, 2, true, epsilon);
    let result = e.reshape_to(result, &sizes);
    let [scale, bias] = factors.map(|factor| e.spread_along(factor, 1, result));
    Ok(affine(e, result, scale, Some(bias)))
}

fn mean_variance_norm(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let mut axes = node.axes(node.ints("axes").unwrap_or(&[0, 2, 3]), e.rank(x))?;
    axes.sort_unstable();
    let [deviation, _, variance] = moments(e, x, &axes, true);
    let result = e.compute(of(deviation) / (of(variance).then(SQRT) + node.float("epsilon", 1e-9)));
    Ok(e.convert(result, e.scalar_of(x)))
}

fn lp_norm(e: &mut Emitter, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let axis = node.axis(-1, e.rank(x))?;
    let norm = match node.int("p", 2) {
        1 => reduced(e, "ReduceL1", x, &[axis]),
        2 => reduced(e, "ReduceL2", x, &[axis]),
        order => return Err(node.unsupported(format!("has the order {order}"))),
    };
    let norm = with_unit_axes(e, norm, &[axis]);
    Ok(e.compute(of(x) / of(norm).is("EQ", 0.0).select(1.0, norm)))
}

fn local_response_norm(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, size) = (node.ranked(e, 0, 2..)?, node.count("size")?);
    let (mut window, mut padding) = (Window::plain(e.rank(x)), vec![[Size::ZERO; 3]; e.rank(x)]);
    (window.sizes[1], padding[1]) = (size, [Size::of((size - 1) / 2), Size::of(size / 2), Size::ZERO]);
    let wide = widened(e, x);
    let squares = e.binary(MULTIPLY, wide, wide);
    let sums = window.reduce(e, &node.op, (ADD, 0.0), squares, &padding)?;
    let base = of(sums) * (node.float("alpha", 1e-4) / size as f64) + node.float("bias", 1.0);
    let result = e.compute(of(wide) / base.with(POWER, node.float("beta", 0.75)));
    Ok(e.convert(result, e.scalar_of(x)))
}

fn skip_norm(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let ([_, skip, scale], centres) = (node.first()?, node.kind() == "SkipLayerNormalization");
    let (shift, bias) = if centres { (node.optional(3), node.optional(4)) } else { (None, node.optional(3)) };
    // The bias comes first, so that it joins the layer that it was taken from.
    let biased = plus(e, node.ranked(e, 0, 1..)?, bias);
    let sum = e.combine(ADD, biased, skip);
    let [result, centre, inverse] = standardized(e, sum, e.rank(sum) - 1, centres, node.float("epsilon", 1e-12));
    Ok(vec![affine(e, result, scale, shift), centre, inverse, sum])
}

fn embedding_norm(e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
    let tokens = node.ranked(e, 0, 2..=2)?;
    let look_up = |e: &mut Emitter, table: usize, ids: Value| {
        let table = node.ranked(e, table, 2..=2)?;
        let ids = wrapped(e, node, ids, &[e.sizes(table)[0]])?;
        e.take(&node.op, table, ids, 0, 0)
    };
    let sizes = e.sizes(tokens);
    let places = node.optional(8).unwrap_or_else(|| e.iota(sizes[1], Scalar::I32));
    let (words, places) = (look_up(e, 2, tokens)?, look_up(e, 3, places)?);
    let segments = node.optional(1).map(|ids| look_up(e, 4, ids)).transpose()?;
    let sum = e.combine(ADD, words, places);
    let sum = plus(e, sum, segments);
    let [result, ..] = standardized(e, sum, 2, true, node.float("epsilon", 1e-12));

    let lengths = match node.optional_ranked(e, 7, 2..=2)? {
        Some(mask) => e.reduce(ADD, mask, 0.0, &[1]),
        None => {
            let zero = e.scalar(Scalar::I32, 0.0);
            e.spread(zero, &[], &sizes[..1])
        }
    };
    Ok(vec![affine(e, result, node.input(5)?, node.optional(6)), lengths, sum])
}
