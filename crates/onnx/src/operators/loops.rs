//! Emits regions, and loops that stack what each trip gives.

use quantize_base::error::Result;
use quantize_emitter::{ADD, Emitter, Size, of};
use quantize_ir::{Block, Builder, Operation, Region, Scalar, Type, Value};

use super::Node;
use super::movement::with_unit_axes;

/// What the values that pass through one result or argument of a region have in common.
#[derive(Clone, PartialEq)]
pub struct Slot {
    scalar: Scalar,
    /// `None` where they differ.
    sizes: Vec<Option<Size>>,
}

impl Slot {
    pub fn of(e: &Emitter, node: &Node, value: Value) -> Result<Self> {
        let scalar = e.values[value].scalar().ok_or_else(|| node.unsupported("passes on a sequence"))?;
        Ok(Self { scalar, sizes: e.sizes(value).into_iter().map(Some).collect() })
    }

    pub fn all(e: &Emitter, node: &Node, values: &[Value]) -> Result<Vec<Self>> {
        values.iter().map(|&value| Self::of(e, node, value)).collect()
    }

    /// Makes `slots` admit `values` too.
    pub fn widen(slots: &mut [Self], e: &Emitter, node: &Node, values: &[Value]) -> Result<()> {
        let others = Self::all(e, node, values)?;
        let kinds = |slots: &[Self]| slots.iter().map(|slot| (slot.scalar, slot.sizes.len())).collect::<Vec<_>>();
        if kinds(slots) != kinds(&others) {
            return Err(node.unsupported("gives values whose number, rank or type depends on the inputs"));
        }
        for (slot, other) in slots.iter_mut().zip(others) {
            for (size, other) in slot.sizes.iter_mut().zip(other.sizes) {
                size.take_if(|size| Some(*size) != other);
            }
        }
        Ok(())
    }

    pub fn forget_sizes(&mut self) {
        self.sizes.fill(None);
    }

    fn ty(&self) -> Type {
        Type::ranked(self.sizes.iter().map(|size| size.and_then(Size::dim)).collect(), self.scalar)
    }

    pub fn new_value(&self, e: &mut Emitter) -> Value {
        let value = e.values.add(self.ty());
        let sizes: Vec<_> = self.sizes.iter().zip(e.sizes(value)).map(|(known, open)| known.unwrap_or(open)).collect();
        e.with_sizes(value, &sizes)
    }
}

/// A block that has no terminator yet, and what it will return.
pub struct Body {
    block: Block,
    pub results: Vec<Value>,
}

impl Body {
    pub fn build(
        e: &mut Emitter,
        node: &Node,
        slots: &[Slot],
        build: impl FnOnce(&mut Emitter, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Self> {
        let arguments: Vec<_> = slots.iter().map(|slot| slot.new_value(e)).collect();
        let mut inner = Emitter { builder: Builder::new(e.builder.values), facts: e.facts };
        inner.stand_in_for(&node.op);
        let results = build(&mut inner, &arguments)?;
        Ok(Self { block: Block::new(arguments, inner.builder.finish()), results })
    }

    /// Returns the results in the types of `slots`.
    pub fn finish(mut self, e: &mut Emitter, slots: &[Slot]) -> Region {
        let mut inner = Emitter { builder: Builder::new(e.builder.values), facts: e.facts };
        let results = retyped(&mut inner, &self.results, slots);
        inner.emit(Operation::new("stablehlo.return", &results, &[]));
        self.block.operations.extend(inner.builder.finish());
        self.block.into()
    }
}

fn retyped(e: &mut Emitter, values: &[Value], slots: &[Slot]) -> Vec<Value> {
    values.iter().zip(slots).map(|(&value, slot)| e.retyped(value, &slot.ty())).collect()
}

/// Takes the number of the trip and the state. Gives the next state, and then the items to stack.
pub type Step<'a> = &'a mut dyn FnMut(&mut Emitter, Value, &[Value]) -> Result<Vec<Value>>;

/// Gives the last state, then the stacks. If it `may_stop`, the first of the state says whether to go on.
pub fn repeat(
    e: &mut Emitter,
    node: &Node,
    trips: Size,
    may_stop: bool,
    state: &[Value],
    step: Step,
) -> Result<Vec<Value>> {
    // A trip ahead of the loop shows the sizes of the items. Nothing reads it, so it is removed later.
    let zero = e.scalar(Scalar::I32, 0.0);
    let trial = step(e, zero, state)?;
    let items = trial.get(state.len()..).ok_or_else(|| node.error("has a body with too few outputs"))?;
    let mut initial = [&[zero], state].concat();
    for &item in items {
        let sizes = [vec![if may_stop { Size::ZERO } else { trips }], e.sizes(item)].concat();
        let fill = e.number_like(0.0, item);
        initial.push(e.spread(fill, &[], &sizes));
    }

    let mut trip = |e: &mut Emitter, arguments: &[Value]| {
        let (counter, (state, stacks)) = (arguments[0], arguments[1..].split_at(state.len()));
        let mut results = step(e, counter, state)?;
        for (item, &stack) in results.iter_mut().skip(state.len()).zip(stacks) {
            *item = stacked(e, node, stack, *item, Some(counter).filter(|_| !may_stop))?;
        }
        results.insert(0, e.with_number(ADD, counter, 1.0));
        Ok(results)
    };
    // Each round opens an axis that the body changes, so this ends.
    let mut slots = Slot::all(e, node, &initial)?;
    let body = loop {
        let (body, assumed) = (Body::build(e, node, &slots, &mut trip)?, slots.clone());
        Slot::widen(&mut slots, e, node, &body.results)?;
        if slots == assumed {
            break body;
        }
    };
    let condition = Body::build(e, node, &slots, |e, arguments| {
        let limit = trips.fixed().map_or_else(|| of(e.size_value(trips, Scalar::I32)), |trips| of(trips as f64));
        let has_trips = of(arguments[0]).is("LT", limit);
        Ok(vec![e.compute(if may_stop { has_trips & arguments[1] } else { has_trips })])
    })?;
    let flag = Slot::all(e, node, &condition.results)?;
    let regions = vec![condition.finish(e, &flag), body.finish(e, &slots)];
    let (operands, results) =
        (retyped(e, &initial, &slots), slots.iter().map(|slot| slot.new_value(e)).collect::<Vec<_>>());
    e.emit(Operation::new("stablehlo.while", &operands, &results)).regions = regions;
    Ok(results[1..].to_vec())
}

/// `stack` with `item` at `place`, or else at its end.
fn stacked(e: &mut Emitter, node: &Node, stack: Value, item: Value, place: Option<Value>) -> Result<Value> {
    let item = with_unit_axes(e, item, &[0]);
    if e.rank(item) != e.rank(stack) {
        return Err(node.unsupported("gives values whose rank depends on the trip"));
    }
    let Some(place) = place else { return e.join(&node.op, &[stack, item], 0) };
    let mut operands = vec![stack, item, place];
    operands.resize(2 + e.rank(stack), e.number_like(0.0, place));
    let ty = e.ty(stack);
    let result = e.op("stablehlo.dynamic_update_slice", &operands, ty);
    Ok(e.shaped_like(result, &[stack]))
}

/// Item number `place` along the first axis of `stack`.
pub fn item_of(e: &mut Emitter, node: &Node, stack: Value, place: Value) -> Result<Value> {
    let item = e.stretch(&node.op, stack, 0, Size::Element(place, 0), Size::ONE)?;
    Ok(e.squeeze(item, &[0]))
}
