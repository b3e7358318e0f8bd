//! Matrix products and convolutions.

use quantize_base::error::Result;
use quantize_emitter::layers::{LARGEST_STEP, Window, convolve};
use quantize_emitter::movement::shuffle;
use quantize_emitter::{ADD, DIVIDE, Emitter, MAXIMUM, MULTIPLY, SUBTRACT, Size, of};
use quantize_ir::{ConvolutionDimensions, Scalar, Value};

use super::Rule::One;
use super::activations::activated;
use super::elementwise::{plus, times};
use super::movement::move_axis;
use super::windows::{numbers, padding_of, window_of};
use super::{Node, Rules};

pub const RULES: Rules = &[
    ("MatMul", One(|e, node| matmul(e, node, node.first()?))),
    ("com.microsoft.FusedMatMul", One(fused_matmul)),
    ("Gemm com.microsoft.FusedGemm", One(gemm)),
    ("Einsum", One(einsum)),
    ("Conv com.microsoft.FusedConv", One(fused_convolution)),
    ("ConvTranspose", One(transposed_convolution)),
];

/// NumPy's `matmul`. The node's `transA` and `transB` swap the last two axes of an operand.
pub fn matmul(e: &mut Emitter, node: &Node, pair: [Value; 2]) -> Result<Value> {
    let term = |side: usize, flag: &str, [plain, swapped, free]: [&'static str; 3]| match e.rank(pair[side]) {
        1 => ("j", ""),
        _ => (if node.flag(flag) { swapped } else { plain }, free),
    };
    let ((left, rows), (right, columns)) =
        (term(0, "transA", ["...ij", "...ji", "i"]), term(1, "transB", ["...jk", "...kj", "k"]));
    e.einsum(&node.op, &format!("{left},{right}->...{rows}{columns}"), &pair)
}

fn fused_matmul(e: &mut Emitter, node: &Node) -> Result<Value> {
    let mut pair: [Value; 2] = node.first()?;
    for (operand, flag) in pair.iter_mut().zip(["transBatchA", "transBatchB"]) {
        if node.flag(flag) && e.rank(*operand) > 2 {
            *operand = move_axis(e, *operand, 0, e.rank(*operand) - 2);
        }
    }
    let product = matmul(e, node, pair)?;
    Ok(times(e, product, node.float("alpha", 1.0)))
}

/// The activation that ONNX Runtime has fused into the node, if any.
fn finished(e: &mut Emitter, node: &Node, x: Value) -> Result<Value> {
    let listed = node.proto.attribute("activation_params").map_or(&[][..], |attribute| &attribute.floats);
    let parameter = |name: &str, default: f64| match listed.get(usize::from(name != "alpha")) {
        Some(&number) => number.into(),
        None => node.float(&format!("activation_{name}"), default),
    };
    match node.text("activation", "") {
        "" => Ok(x),
        name => Ok(e.compute(activated(name, x, parameter).ok_or_else(|| node.unknown("activation"))?)),
    }
}

fn gemm(e: &mut Emitter, node: &Node) -> Result<Value> {
    let product = matmul(e, node, [node.input(0)?, node.ranked(e, 1, 2..=2)?])?;
    let (product, beta) = (times(e, product, node.float("alpha", 1.0)), node.float("beta", 1.0));
    let bias = node.optional(2).filter(|_| beta != 0.0).map(|bias| times(e, bias, beta));
    let sum = plus(e, product, bias);
    finished(e, node, sum)
}

/// Takes the operands two at a time, from the left.
fn einsum(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (equation, operands) = (node.text("equation", "").replace(' ', ""), node.all()?);
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    let terms: Vec<_> = inputs.split(',').collect();
    if terms.len() != operands.len() || !equation.is_ascii() {
        return Err(node.unknown("equation"));
    }
    let letters_where =
        |is_kept: &dyn Fn(char) -> bool| ('A'..='z').filter(|&letter| is_kept(letter)).collect::<String>();
    let output = output
        .map_or_else(|| format!("...{}", letters_where(&|letter| inputs.matches(letter).count() == 1)), str::to_owned);

    let (mut term, mut result) = diagonals(e, terms[0], operands[0]);
    for position in 1..terms.len() {
        let (other, operand) = diagonals(e, terms[position], operands[position]);
        let (pair, later) = (format!("{term},{other}"), terms[position + 1..].concat() + &output);
        let is_last = position + 1 == terms.len();
        term = if is_last {
            output.clone()
        } else {
            format!("...{}", letters_where(&|letter| pair.contains(letter) && later.contains(letter)))
        };
        result = e.einsum(&node.op, &format!("{pair}->{term}"), &[result, operand])?;
    }
    if terms.len() == 1 { e.einsum(&node.op, &format!("{term}->{output}"), &[result]) } else { Ok(result) }
}

/// Keeps the diagonal of the axes that share a letter in `term`.
fn diagonals(e: &mut Emitter, term: &str, mut x: Value) -> (String, Value) {
    let mut term = term.to_owned();
    while let Some((second, letter)) =
        term.char_indices().find(|&(at, letter)| letter != '.' && term[..at].contains(letter))
    {
        let axis_of =
            |at: usize| if term[..at].contains('.') { (e.rank(x) + at).checked_sub(term.len()) } else { Some(at) };
        let axes =
            [term.find(letter).and_then(axis_of), axis_of(second)].map(|axis| axis.filter(|&axis| axis < e.rank(x)));
        let [Some(kept), Some(dropped)] = axes else { break };
        let sizes = e.sizes(x);
        let [rows, columns] = [kept, dropped].map(|axis| e.positions(&sizes, axis, Scalar::I32));
        let masked = e.compute(of(rows).is("EQ", columns).select(x, 0.0));
        x = e.reduce(ADD, masked, 0.0, &[dropped]);
        term.remove(second);
    }
    (term, x)
}

/// The shape of `kernel`, and the roles of the axes where all have their channels first.
fn layout(e: &Emitter, node: &Node, [x, kernel]: [Value; 2]) -> Result<(Vec<usize>, ConvolutionDimensions)> {
    let is_valid = |shape: &Vec<usize>| {
        shape.len() > 2 && shape.len() == e.rank(x) && shape.iter().all(|size| (1..LARGEST_STEP).contains(size))
    };
    let misfit = || node.error(format!("cannot apply the kernel {} to {}", e.values[kernel], e.values[x]));
    let shape = e.values[kernel].shape().filter(is_valid).ok_or_else(misfit)?;
    let (data, weights) = ((0..shape.len()).collect::<Vec<_>>(), [1, 0].into_iter().chain(2..shape.len()).collect());
    Ok((shape, ConvolutionDimensions::from_roles([data.clone(), weights, data]).ok_or_else(misfit)?))
}

/// `x`, whose type has learned that it has this many `channels`.
fn with_channels(e: &mut Emitter, node: &Node, x: Value, channels: usize) -> Result<Value> {
    let mut sizes = e.sizes(x);
    if sizes[1].dim().is_some_and(|size| size != channels) {
        return Err(node.error(format!("has a kernel for {channels} channels, but takes {}", e.values[x])));
    }
    sizes[1] = Size::of(channels);
    Ok(e.reshape_to(x, &sizes))
}

fn groups(node: &Node) -> Result<usize> {
    if node.int("group", 1) == 1 { Ok(1) } else { node.count("group") }
}

pub fn convolution(e: &mut Emitter, node: &Node, [x, kernel]: [Value; 2], bias: Option<Value>) -> Result<Value> {
    let (shape, dimensions) = layout(e, node, [x, kernel])?;
    let (x, window) = (with_channels(e, node, x, shape[1] * groups(node)?)?, window_of(node, &shape[2..])?);
    let padding = padding_of(e, node, &window, x)?;
    let result = convolve(e, &node.op, [x, kernel], dimensions, &window, &padding)?;
    with_bias(e, node, result, bias)
}

fn with_bias(e: &mut Emitter, node: &Node, x: Value, bias: Option<Value>) -> Result<Value> {
    if bias.is_some_and(|bias| e.rank(bias) != 1) {
        return Err(node.error("needs a bias of one axis"));
    }
    let bias = bias.map(|bias| e.spread_along(bias, 1, x));
    Ok(plus(e, x, bias))
}

fn fused_convolution(e: &mut Emitter, node: &Node) -> Result<Value> {
    let result = convolution(e, node, node.first()?, node.optional(2))?;
    let sum = plus(e, result, node.optional(3));
    finished(e, node, sum)
}

/// The flipped kernel, moved over the input spread out by the strides.
fn transposed_convolution(e: &mut Emitter, node: &Node) -> Result<Value> {
    let [x, kernel] = node.first()?;
    let ((shape, dimensions), groups) = (layout(e, node, [x, kernel])?, groups(node)?);
    let (x, window) = (with_channels(e, node, x, shape[0])?, window_of(node, &shape[2..])?);
    if shape[0] % groups != 0 {
        return Err(node.error(format!("cannot divide {} channels into {groups} groups", shape[0])));
    }
    let padding = transposed_padding(e, node, &window, x)?;

    let sizes = |leading: &[usize]| leading.iter().chain(&shape[2..]).copied().map(Size::of).collect::<Vec<_>>();
    let order: Vec<_> = [0, 2, 1].into_iter().chain(3..=shape.len()).collect();
    let (parts, joined) =
        (sizes(&[groups, shape[0] / groups, shape[1]]), sizes(&[groups * shape[1], shape[0] / groups]));
    let kernel = shuffle(e, kernel, &parts, &order, &joined);
    let kernel = e.reverse(kernel, &dimensions.kernel_spatial);
    let window = Window { strides: vec![1; shape.len()], ..window };
    let result = convolve(e, &node.op, [x, kernel], dimensions, &window, &padding)?;
    with_bias(e, node, result, node.optional(2))
}

fn transposed_padding(e: &mut Emitter, node: &Node, window: &Window, x: Value) -> Result<Vec<[Size; 3]>> {
    let (sizes, spatial, mode) = (e.sizes(x), e.rank(x) - 2, node.text("auto_pad", ""));
    let (cropped, extra) = (numbers(node, "pads", 2 * spatial, 0)?, numbers(node, "output_padding", spatial, 0)?);
    let stated = node.ints("output_shape").map(|list| list.len());
    let stated = stated
        .map(|length| numbers(node, "output_shape", if length == sizes.len() { length } else { spatial }, 1))
        .transpose()?;
    let mut padding = vec![[Size::ZERO; 3]; sizes.len()];
    for (number, axis) in (2..sizes.len()).enumerate() {
        let (stride, margin) = (window.strides[axis], Size::Fixed(window.reach(axis) - 1));
        let scaled = e.calculate(MULTIPLY, sizes[axis], Size::of(stride));
        let full = e.sum(&[scaled, Size::Fixed(1 - stride as i64), margin, Size::of(extra[number])]);
        let wanted = stated.as_ref().map(|list| Size::of(list[list.len() - spatial + number]));
        let crops = match wanted.or(mode.starts_with("SAME").then_some(scaled)) {
            Some(wanted) => {
                let total = e.calculate(SUBTRACT, full, wanted);
                let surplus = e.calculate(MAXIMUM, total, Size::ZERO);
                let before = if mode == "SAME_UPPER" {
                    e.calculate(DIVIDE, surplus, Size::Fixed(2))
                } else {
                    e.divide_up(surplus, Size::Fixed(2))
                };
                [before, e.calculate(SUBTRACT, total, before)]
            }
            None => [cropped[number], cropped[number + spatial]].map(Size::of),
        };
        let [before, after] = crops.map(|crop| e.calculate(SUBTRACT, margin, crop));
        padding[axis] = [before, e.calculate(ADD, after, Size::of(extra[number])), Size::of(stride - 1)];
    }
    Ok(padding)
}
