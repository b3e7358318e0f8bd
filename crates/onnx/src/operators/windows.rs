//! The windows of convolutions and pools, and the pools themselves.

use quantize_base::error::Result;
use quantize_emitter::layers::{LARGEST_STEP, Window};
use quantize_emitter::movement::shuffle;
use quantize_emitter::reductions::extremes;
use quantize_emitter::{ADD, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT, Size, of};
use quantize_ir::{Scalar, Value, pick, row_major_strides};

use super::Rule::Many;
use super::elementwise::{ABS, POWER};
use super::{Node, Rules};

pub const RULES: Rules = &[("MaxPool AveragePool LpPool", Many(|e, node| pool(e, node, node.ranked(e, 0, 3..)?)))];

/// An attribute that has `count` numbers, none below `least`. Without it, all are `least`.
pub fn numbers(node: &Node, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let Some(listed) = node.ints(name) else { return Ok(vec![least; count]) };
    let valid = |&number: &i64| usize::try_from(number).ok().filter(|number| (least..LARGEST_STEP).contains(number));
    let numbers = listed.iter().map(valid).collect::<Option<Vec<_>>>().filter(|numbers| numbers.len() == count);
    numbers.ok_or_else(|| node.error(format!("needs {count} numbers of at least {least} in `{name}`")))
}

/// Over all axes of a tensor whose channels come first.
pub fn window_of(node: &Node, kernel: &[usize]) -> Result<Window> {
    let [strides, dilations] = ["strides", "dilations"].map(|name| numbers(node, name, kernel.len(), 1));
    let whole = |spatial: &[usize]| [&[1, 1], spatial].concat();
    Ok(Window { sizes: whole(kernel), strides: whole(&strides?), dilations: whole(&dilations?) })
}

/// What goes before and after each axis of `x`.
pub fn padding_of(e: &mut Emitter, node: &Node, window: &Window, x: Value) -> Result<Vec<[Size; 3]>> {
    let (sizes, spatial) = (e.sizes(x), e.rank(x) - 2);
    let (listed, mut padding) = (numbers(node, "pads", 2 * spatial, 0)?, vec![[Size::ZERO; 3]; sizes.len()]);
    for axis in 2..sizes.len() {
        padding[axis] = match node.text("auto_pad", "") {
            "" | "NOTSET" => [listed[axis - 2], listed[axis - 2 + spatial], 0].map(Size::of),
            "VALID" => [Size::ZERO; 3],
            "SAME_UPPER" => window.same_padding(e, axis, sizes[axis]),
            "SAME_LOWER" => {
                let [before, after, between] = window.same_padding(e, axis, sizes[axis]);
                [after, before, between]
            }
            _ => return Err(node.unknown("auto_pad")),
        };
    }
    Ok(padding)
}

/// What `ceil_mode` adds after an axis, for a last window that starts inside the data but ends beyond the padding.
fn overhang(e: &mut Emitter, window: &Window, axis: usize, size: Size, [before, after, _]: [Size; 3]) -> Size {
    let stride = Size::of(window.strides[axis]);
    let span = e.sum(&[size, before, after, Size::Fixed(-window.reach(axis))]);
    let (steps, last) = (e.divide_up(span, stride), e.sum(&[size, before, Size::Fixed(-1)]));
    let most_steps = e.calculate(DIVIDE, last, stride);
    let steps = e.calculate(MINIMUM, steps, most_steps);
    let start = e.calculate(MULTIPLY, steps, stride);
    let beyond = e.calculate(SUBTRACT, start, span);
    e.calculate(MAXIMUM, beyond, Size::ZERO)
}

/// A `MaxPool` also gives the places of its maxima, if the node has that output.
pub fn pool(e: &mut Emitter, node: &Node, x: Value) -> Result<Vec<Value>> {
    node.ints("kernel_shape").ok_or_else(|| node.error("lacks its `kernel_shape`"))?;
    let window = window_of(node, &numbers(node, "kernel_shape", e.rank(x) - 2, 1)?)?;
    let (stated, sizes) = (padding_of(e, node, &window, x)?, e.sizes(x));
    let (mut padding, mut overhangs) = (stated.clone(), vec![[Size::ZERO; 3]; sizes.len()]);
    for axis in (2..sizes.len()).filter(|_| node.flag("ceil_mode")) {
        overhangs[axis][1] = overhang(e, &window, axis, sizes[axis], stated[axis]);
        padding[axis][1] = e.calculate(ADD, stated[axis][1], overhangs[axis][1]);
    }
    let result = match node.kind() {
        "MaxPool" => window.reduce(e, &node.op, (MAXIMUM, extremes(e.scalar_of(x))[0]), x, &padding),
        "LpPool" => {
            let order = node.int("p", 2) as f64;
            let powers = e.compute(of(x).then(ABS).with(POWER, order));
            let sums = window.reduce(e, &node.op, (ADD, 0.0), powers, &padding)?;
            Ok(e.with_number(POWER, sums, order.recip()))
        }
        _ if !node.flag("count_include_pad") => window.average(e, &node.op, x, &padding),
        _ if padding == stated => {
            let sums = window.reduce(e, &node.op, (ADD, 0.0), x, &padding)?;
            Ok(e.compute(of(sums) / window.sizes.iter().map(|&size| size as f64).product::<f64>()))
        }
        _ => {
            let zero = e.number_like(0.0, x);
            let padded = e.pad(x, zero, &stated);
            window.average(e, &node.op, padded, &overhangs)
        }
    }?;
    Ok(if node.gives(1) {
        vec![result, places_of_maxima(e, node, &window, [x, result], &padding)?]
    } else {
        vec![result]
    })
}

/// The position in all of `x` of the first element of each window that equals its maximum.
fn places_of_maxima(
    e: &mut Emitter,
    node: &Node,
    window: &Window,
    [x, maxima]: [Value; 2],
    padding: &[[Size; 3]],
) -> Result<Value> {
    const MOST_ELEMENTS: usize = 256;
    let count = window.sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    let count = count.filter(|&count| count <= MOST_ELEMENTS);
    let count =
        count.ok_or_else(|| node.unsupported(format!("gives places in windows of over {MOST_ELEMENTS} elements")))?;
    let (sizes, mut order) = (e.sizes(x), (0..e.rank(x)).collect::<Vec<_>>());
    if node.flag("storage_order") {
        order[2..].reverse();
    }
    let total = e.product(&sizes);
    let numbers = e.iota(total, Scalar::I64);
    let numbers = shuffle(e, numbers, &pick(&sizes, &order), &order, &sizes);
    let padded = [(x, extremes(e.scalar_of(x))[0]), (numbers, -1.0)].map(|(value, fill)| {
        let fill = e.number_like(fill, value);
        e.pad(value, fill, padding)
    });

    let (strides, pooled) = (row_major_strides(&window.sizes), e.sizes(maxima));
    let mut places = e.scalar(Scalar::I64, -1.0);
    for element in 0..count {
        let mut shifted = padded;
        for (axis, value) in (2..sizes.len()).flat_map(|axis| [(axis, 0), (axis, 1)]) {
            let (start, stride) =
                (element / strides[axis] % window.sizes[axis] * window.dilations[axis], window.strides[axis]);
            let span = e.calculate(MULTIPLY, pooled[axis], Size::of(stride));
            let limit = e.calculate(ADD, span, Size::Fixed(start as i64 + 1 - stride as i64));
            shifted[value] = e.slice_axis(&node.op, shifted[value], axis, [Size::of(start), limit], stride as i64)?;
        }
        places = e.compute((of(places).is("LT", 0.0) & of(shifted[0]).is("EQ", maxima)).select(shifted[1], places));
    }
    Ok(places)
}
