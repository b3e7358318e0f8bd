//! Sharding constraints as marks on the operations around them.
//!
//! A mark names an operand or a result, whatever its type becomes. So a weight's constraint ends up on the
//! dequantized weight or on its codes, and the compiler propagates it from there to the scales.

use std::collections::HashMap;

use super::dormant::{as_mark, from_mark};
use crate::error::Result;
use crate::ir::{Attribute, Attributes, Builder, Function, Index, Operation, Value, pick};

/// On an operation: the constraints on its operands and results.
const CONSTRAINTS: &str = "quantize.constraints";

#[derive(Clone)]
struct Constraint {
    /// Of the operation that states it.
    name: String,
    /// That operation's, with Shardy's as text.
    attributes: Attributes,
    /// The value's, with -1 for a dynamic axis. A lowering that changes them voids the constraint.
    sizes: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Operand(usize),
    Result(usize),
}

pub fn constraints_to_marks(function: &mut Function) -> Result<()> {
    spell_bound_shardings(function)?;
    if !function.operations().into_iter().any(is_constraint) {
        return Ok(());
    }
    let index = Index::new(function);
    let mut marks: HashMap<*const Operation, Vec<Attribute>> = HashMap::new();
    let mut passed_on = HashMap::new();
    for op in function.operations().into_iter().filter(|op| is_constraint(op)) {
        passed_on.insert(op.results[0], op.operands[0]);
        for (holder, place, constraint) in holders_of(&index, op) {
            marks.entry(holder).or_default().push(constraint.to_mark(place));
        }
    }
    function.body_mut().walk_mut(&mut |op| {
        if let Some(mut constraints) = marks.remove(&std::ptr::from_ref(op)) {
            if let Some(Attribute::Array(earlier)) = op.remove(CONSTRAINTS) {
                constraints.extend(earlier);
            }
            op.set(CONSTRAINTS, Attribute::Array(constraints));
        }
    });
    function.replace_uses(&passed_on);
    function.rewrite(|builder, op| {
        if !is_constraint(&op) {
            builder.push(op);
        }
        Ok(())
    })
}

fn is_constraint(op: &Operation) -> bool {
    let is_custom = op.attribute("call_target_name").and_then(Attribute::as_str) == Some("Sharding");
    let is_shardy = matches!(&*op.name, "sdy.sharding_constraint" | "sdy.reshard");
    (is_custom || is_shardy) && op.operands.len() == 1 && op.results.len() == 1
}

/// The sharding of an argument that has become a constant turns into a constraint on that.
fn spell_bound_shardings(function: &mut Function) -> Result<()> {
    if !function.operations().iter().any(|op| op.attribute(Function::BOUND_SHARDING).is_some()) {
        return Ok(());
    }
    function.rewrite(|builder, mut op| {
        let (Some(sharding), &[result]) = (op.remove(Function::BOUND_SHARDING), &op.results[..]) else {
            builder.push(op);
            return Ok(());
        };
        let unconstrained = builder.values.add(builder.ty(result));
        builder.push(Operation { results: vec![unconstrained], ..op });
        let named = |name| Operation::new(name, &[unconstrained], &[result]);
        builder.emit(match sharding {
            Attribute::Opaque(_) => named("sdy.sharding_constraint").with("sharding", sharding),
            _ => named("stablehlo.custom_call")
                .with("call_target_name", Attribute::string("Sharding"))
                .with("mhlo.sharding", sharding),
        });
        Ok(())
    })
}

/// Where the constraint `op` is recorded. Contractions outlast every pass, unlike the biases after them and
/// the transposes before them, so they are preferred.
fn holders_of<'a>(index: &Index<'a>, op: &Operation) -> Vec<(&'a Operation, Place, Constraint)> {
    let (operand, result) = (op.operands[0], op.results[0]);
    let attributes = as_mark(op).as_fields().cloned().unwrap_or_default();
    let constraint = Constraint { name: op.name.to_string(), attributes, sizes: sizes_of(index.ty(result).dims()) };
    if let Some(producer) = index.definition(operand)
        && (matches!(producer.stablehlo(), "dot" | "dot_general" | "convolution") || index.users(result).is_empty())
    {
        let position = producer.results.iter().position(|&result| result == operand).unwrap_or(0);
        return vec![(producer, Place::Result(position), constraint)];
    }

    let is_weight = index.definition(index.source(operand, keeps_elements)).is_some_and(Operation::is_constant);
    let (mut holders, mut pending) = (Vec::new(), vec![(result, constraint)]);
    while let Some((value, constraint)) = pending.pop() {
        let mut users = index.users(value).to_vec();
        users.dedup_by_key(|user| std::ptr::from_ref(*user));
        for user in users {
            if let Some(moved) = constraint.after(user).filter(|_| is_weight) {
                pending.push((user.results[0], moved));
                continue;
            }
            for position in (0..user.operands.len()).filter(|&position| user.operands[position] == value) {
                holders.push((user, Place::Operand(position), constraint.clone()));
            }
        }
    }
    holders
}

fn keeps_elements(op: &Operation) -> bool {
    op.is_rearrangement() || op.is_dequantize() || op.stablehlo() == "convert"
}

fn sizes_of(dims: Option<&[Option<usize>]>) -> Vec<i64> {
    dims.unwrap_or_default().iter().map(|dim| dim.map_or(-1, |size| size as i64)).collect()
}

pub fn marks_to_constraints(function: &mut Function) -> Result<()> {
    if !function.operations().iter().any(|op| op.attribute(CONSTRAINTS).is_some()) {
        return Ok(());
    }
    function.rewrite(|builder, mut op| {
        let Some(Attribute::Array(marks)) = op.remove(CONSTRAINTS) else {
            builder.push(op);
            return Ok(());
        };
        let mut later = Vec::new();
        for (place, constraint) in marks.iter().filter_map(Constraint::from_mark) {
            let slot = match place {
                Place::Operand(position) => op.operands.get_mut(position),
                Place::Result(position) => op.results.get_mut(position),
            };
            let Some(slot) = slot.filter(|value| constraint.fits(builder, **value)) else { continue };
            let old = std::mem::replace(slot, builder.values.add(builder.ty(*slot)));
            match place {
                Place::Operand(_) => _ = builder.emit(constraint.operation(old, *slot)),
                Place::Result(_) => later.push(constraint.operation(*slot, old)),
            }
        }
        builder.push(op);
        for constraint in later.into_iter().rev() {
            builder.emit(constraint);
        }
        Ok(())
    })
}

impl Constraint {
    /// The same constraint on the result of a conversion or a transpose.
    fn after(&self, op: &Operation) -> Option<Self> {
        let mut moved = self.clone();
        match op.stablehlo() {
            "convert" => {}
            "transpose" => {
                let permutation = op.attribute("permutation")?.as_axes()?;
                let sharding = permuted(self.attributes.get("sharding")?.as_str()?, &permutation)?;
                moved.attributes.set("sharding", Attribute::string(&sharding));
                moved.sizes = permutation.iter().map(|&axis| self.sizes.get(axis).copied()).collect::<Option<_>>()?;
            }
            _ => return None,
        }
        Some(moved)
    }

    fn fits(&self, builder: &Builder, value: Value) -> bool {
        sizes_of(builder.values[value].dims()) == self.sizes
    }

    fn operation(&self, operand: Value, result: Value) -> Operation {
        Operation {
            attributes: from_mark(&self.attributes),
            ..Operation::new(self.name.clone(), &[operand], &[result])
        }
    }

    fn to_mark(&self, place: Place) -> Attribute {
        let (side, position) = match place {
            Place::Operand(position) => ("operand", position),
            Place::Result(position) => ("result", position),
        };
        let fields = [
            (side, Attribute::i64(position as i64)),
            ("name", Attribute::string(&self.name)),
            ("attributes", Attribute::Dictionary(self.attributes.clone())),
            ("sizes", Attribute::Array(self.sizes.iter().copied().map(Attribute::i64).collect())),
        ];
        Attribute::Dictionary(fields.into_iter().collect())
    }

    fn from_mark(mark: &Attribute) -> Option<(Place, Self)> {
        let fields = mark.as_fields()?;
        let position = |side| usize::try_from(fields.get(side)?.as_integer()?).ok();
        let place = position("operand").map(Place::Operand).or(position("result").map(Place::Result))?;
        let constraint = Self {
            name: fields.get("name")?.as_str()?.to_owned(),
            attributes: fields.get("attributes")?.as_fields()?.clone(),
            sizes: fields.get("sizes")?.as_integers()?,
        };
        Some((place, constraint))
    }
}

/// `#sdy.sharding<@mesh, [{"a"}, {}]>` with its axes in another order.
fn permuted(sharding: &str, permutation: &[usize]) -> Option<String> {
    let (mesh, rest) = sharding.split_once("[{")?;
    let (list, tail) = rest.split_once(']')?;
    let axes: Vec<_> = list.split(", {").collect();
    let is_whole = axes.len() == permutation.len() && permutation.iter().all(|&axis| axis < axes.len());
    is_whole.then(|| format!("{mesh}[{{{}]{tail}", pick(&axes, permutation).join(", {")))
}

#[cfg(test)]
mod tests {
    use super::permuted;

    #[test]
    fn a_transpose_moves_whole_axes_of_a_sharding() {
        let sharding = r#"#sdy.sharding<mesh<["a"=2, "b"=2]>, [{"a", "b"}p1, {}, {?}], replicated={"c"}>"#;
        let moved = r#"#sdy.sharding<mesh<["a"=2, "b"=2]>, [{?}, {"a", "b"}p1, {}], replicated={"c"}>"#;
        assert_eq!(permuted(sharding, &[2, 0, 1]).as_deref(), Some(moved));
        assert_eq!(permuted(sharding, &[1, 0]), None);
    }
}
