//! Shapes as data: the operators that read them, do arithmetic on them, and make tensors from them.

use quantize_base::error::Result;
use quantize_emitter::movement::counting;
use quantize_emitter::{ADD, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, REMAINDER, SUBTRACT, Size, of};
use quantize_ir::{Scalar, Tensor, Value};

use super::Rule::One;
use super::{Node, Rules};

pub const RULES: Rules = &[
    ("Shape", One(shape)),
    ("Size", One(size)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Range", One(range)),
    ("Expand", One(expand)),
    ("Reshape", One(reshape)),
];

/// The elements of a list that is made of constants and the sizes of axes, and not of the samples' own numbers.
fn size_list(e: &Emitter, value: Value) -> Option<Vec<Size>> {
    let flags = || e.data_of(value).filter(|data| data.scalar() == Scalar::Bool && e.rank(value) <= 1);
    let list = e.known_contents(value).or_else(|| Some(flags()?.integers().map(Size::Fixed).collect()))?;
    (e.rank(value) <= 1 && !list.iter().any(|size| matches!(size, Size::Element(..)))).then_some(list)
}

fn list_value(e: &mut Emitter, list: &[Size], rank: usize, scalar: Scalar) -> Value {
    let value = if rank == 0 { e.size_value(list[0], scalar) } else { e.vector(list, scalar) };
    e.settled(value)
}

/// A list of sizes straight from the inputs' axes, however the graph has cut and joined it.
pub fn simplified(e: &mut Emitter, value: Value) -> Value {
    match size_list(e, value).filter(|_| !e.facts.constants.contains_key(&value)) {
        Some(list) => list_value(e, &list, e.rank(value), e.scalar_of(value)),
        None => e.settled(value),
    }
}

/// The result of an elementwise operator on lists of sizes, so that what is fixed in them stays known.
pub fn arithmetic(e: &mut Emitter, node: &Node) -> Option<Value> {
    let inputs = node.all().ok()?;
    let lists: Vec<_> = inputs.iter().map(|&input| size_list(e, input)).collect::<Option<_>>()?;
    let length = lists.iter().map(Vec::len).max().filter(|&length| length > 0)?;
    let scalar = Some(e.scalar_of(*inputs.last()?)).filter(|scalar| scalar.is_integer())?;
    // Sizes are computed in 32 bits.
    let is_huge = |size: &Size| size.fixed().is_some_and(|number| i32::try_from(number).is_err());
    if matches!(node.kind(), "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Max") && lists.iter().flatten().any(is_huge) {
        return None;
    }
    let mut results = Vec::new();
    for position in 0..length {
        let item = |list: &Vec<Size>| [1, length].contains(&list.len()).then(|| list[position % list.len()]);
        results.push(element(e, node.kind(), &lists.iter().map(item).collect::<Option<Vec<_>>>()?)?);
    }
    let rank = inputs.iter().map(|&input| e.rank(input)).max()?;
    if matches!(node.kind(), "Equal" | "Less" | "Greater") {
        let flags = results.iter().map(|&flag| u64::from(flag == Size::ONE));
        return Some(e.known_constant(Tensor::from_bits(Scalar::Bool, &[length][..rank], flags)));
    }
    Some(list_value(e, &results, rank, scalar))
}

fn element(e: &mut Emitter, operator: &str, operands: &[Size]) -> Option<Size> {
    Some(match (operator, operands) {
        ("Add", &[a, b]) => e.calculate(ADD, a, b),
        ("Sub", &[a, b]) => e.calculate(SUBTRACT, a, b),
        ("Mul", &[a, b]) => e.calculate(MULTIPLY, a, b),
        ("Div", &[a, b]) => e.calculate(DIVIDE, a, b),
        ("Max", &[a, b]) => e.calculate(MAXIMUM, a, b),
        ("Min", &[a, b]) => e.calculate(MINIMUM, a, b),
        ("Mod", &[a, b]) if e.is_at_most(Size::ZERO, a) && e.is_at_most(Size::ZERO, b) => e.calculate(REMAINDER, a, b),
        ("Neg", &[a]) => e.calculate(SUBTRACT, Size::ZERO, a),
        ("Where", &[Size::Fixed(flag), on_true, on_false]) => [on_false, on_true][usize::from(flag != 0)],
        ("Equal", &[a, b]) if a == b => Size::ONE,
        ("Equal", &[a, b]) if is_less(e, a, b) == Some(true) || is_less(e, b, a) == Some(true) => Size::ZERO,
        ("Less", &[a, b]) | ("Greater", &[b, a]) => Size::Fixed(is_less(e, a, b)?.into()),
        _ => return None,
    })
}

/// `None` if that depends on the inputs.
fn is_less(e: &mut Emitter, a: Size, b: Size) -> Option<bool> {
    let next = e.calculate(ADD, a, Size::ONE);
    if e.is_at_most(next, b) { Some(true) } else { e.is_at_most(b, a).then_some(false) }
}

fn shape(e: &mut Emitter, node: &Node) -> Result<Value> {
    let sizes = e.sizes(node.input(0)?);
    let rank = sizes.len() as i64;
    let [start, end] = [node.int("start", 0), node.int("end", rank)]
        .map(|bound| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize);
    Ok(e.vector(&sizes[start..end.max(start)], Scalar::I64))
}

fn size(e: &mut Emitter, node: &Node) -> Result<Value> {
    let count = e.product(&e.sizes(node.input(0)?));
    Ok(e.size_value(count, Scalar::I64))
}

fn constant_of_shape(e: &mut Emitter, node: &Node) -> Result<Value> {
    let given = node.proto.attribute("value").and_then(|attribute| attribute.t.as_ref());
    let number = given.map_or(Ok(Tensor::zeros(Scalar::F32, &[])), |tensor| tensor.to_tensor())?;
    if number.len() != 1 {
        return Err(node.error("needs one number as its `value`"));
    }
    let (number, sizes) = (e.constant(number.reshaped(&[])), node.sizes(e, 0)?);
    Ok(e.spread(number, &[], &sizes))
}

fn range(e: &mut Emitter, node: &Node) -> Result<Value> {
    let mut bounds: [Value; 3] = node.first()?;
    for (position, bound) in bounds.iter_mut().enumerate() {
        *bound = node.single(e, position)?.unwrap_or(*bound);
    }
    let scalar = e.scalar_of(bounds[0]);
    if let [Some(start), Some(limit), Some(step)] = bounds.map(|bound| size_list(e, bound))
        && step == [Size::ONE]
        && let span = e.calculate(SUBTRACT, limit[0], start[0])
        && e.is_at_most(Size::ZERO, span)
    {
        let counted = e.iota(span, scalar);
        return Ok(if start == [Size::ZERO] { counted } else { e.compute(of(counted) + bounds[0]) });
    }
    // Half floats cannot count far.
    let wide = bounds.map(|bound| if scalar.is_half() { e.convert(bound, Scalar::F32) } else { bound });
    let numbers = counting(e, wide);
    Ok(e.convert(numbers, scalar))
}

fn expand(e: &mut Emitter, node: &Node) -> Result<Value> {
    let (x, mut sizes) = (node.input(0)?, node.sizes(e, 1)?);
    let (input_sizes, mut may_grow) = (e.sizes(x), false);
    sizes.splice(..0, vec![Size::ONE; input_sizes.len().saturating_sub(sizes.len())]);
    for (size, &old) in sizes.iter_mut().rev().zip(input_sizes.iter().rev()) {
        match (old, *size) {
            (Size::ONE, _) => {}
            (Size::Fixed(old), Size::Fixed(wanted)) if wanted != 1 && wanted != old => {
                return Err(node.error(format!("cannot expand an axis of {old} to {wanted}")));
            }
            (Size::Fixed(_), _) | (_, Size::ONE) => *size = old,
            (_, wanted) if wanted == old => {}
            (_, Size::Fixed(_)) => may_grow = true,
            (_, wanted) => (*size, may_grow) = (e.calculate(MAXIMUM, old, wanted), true),
        }
    }
    let axes: Vec<_> = (sizes.len() - input_sizes.len()..sizes.len()).collect();
    if let Some(items) = size_list(e, x).filter(|items| items.len() == 1)
        && let [Size::Fixed(length @ 1..=8)] = sizes[..]
    {
        return Ok(e.vector(&items.repeat(length as usize), e.scalar_of(x)));
    }
    Ok(if may_grow { e.spread_any(x, &axes, &sizes) } else { e.spread(x, &axes, &sizes) })
}

fn reshape(e: &mut Emitter, node: &Node) -> Result<Value> {
    const REST: Size = Size::Fixed(-1);
    let (x, mut sizes) = (node.input(0)?, node.sizes(e, 1)?);
    let input_sizes = e.sizes(x);
    let is_unknown = |size: &Size| matches!(size, Size::Element(..));
    for (size, &old) in sizes.iter_mut().zip(&input_sizes).filter(|_| !node.flag("allowzero")) {
        if *size == Size::ZERO {
            *size = old;
        } else if is_unknown(size) {
            *size = e.choose("EQ", [*size, Size::ZERO], old, *size);
        }
    }

    // The other sizes tell what the one that is left must be, often without waiting for the run.
    let total = e.product(&input_sizes);
    let unknown: Vec<_> = (0..sizes.len()).filter(|&axis| is_unknown(&sizes[axis])).collect();
    let lone = unknown.first().copied().filter(|_| unknown.len() == 1 && !sizes.contains(&Size::ZERO));
    if let Some(axis) = sizes.iter().position(|&size| size == REST).or(lone) {
        sizes[axis] = Size::ONE;
        let others = e.product(&sizes);
        sizes[axis] = e.calculate(DIVIDE, total, others);
    } else if !unknown.is_empty() {
        // With a -1 among them, their product is that of the others with a minus sign.
        let product = e.product(&sizes);
        let others = e.calculate(SUBTRACT, Size::ZERO, product);
        let rest = e.calculate(DIVIDE, total, others);
        for axis in unknown {
            sizes[axis] = e.choose("LT", [sizes[axis], Size::ZERO], rest, sizes[axis]);
        }
    }
    let count = e.product(&sizes);
    let is_negative = sizes.iter().any(|size| size.fixed().is_some_and(i64::is_negative));
    if is_negative || total.fixed().zip(count.fixed()).is_some_and(|(total, count)| total != count) {
        return Err(node.error(format!("has a shape that does not fit {}", e.values[x])));
    }
    // A table and a product share their packed codes in two shapes, and each must know them.
    let shape: Option<Vec<_>> = sizes.iter().map(|size| Some(size.fixed()? as usize)).collect();
    let has_codes = e.scalar_of(x) == Scalar::unsigned(8) && count.fixed().is_some();
    match shape.filter(|_| has_codes).and_then(|shape| Some(e.data_of(x)?.reshaped(&shape))) {
        Some(codes) => Ok(e.known_constant(codes)),
        None => Ok(e.reshape_to(x, &sizes)),
    }
}
