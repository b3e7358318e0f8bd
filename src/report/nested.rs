//! Measures a unit that lies inside a loop or a branch, on every trip.

use super::hybrid::Hybrid;
use super::probe::{Probe, UnitSums};
use super::stand_in::{Original, StandIn};
use crate::error::Result;
use crate::execute::Program;
use crate::ir::{Attribute, Function, Operation, Tensor, Value};
use crate::model::Model;

/// What the float model calls the stand-in.
const STAND_IN: &str = "quantize.stand_in";

pub struct NestedProbe {
    pub probe: Probe,
    /// The unit's inputs, and then its output.
    observed: Vec<Value>,
    /// The float model, showing those.
    observer: Program,
    /// The float model with only this unit quantized.
    hybrid: Program,
}

impl NestedProbe {
    pub fn new(
        float: &Model,
        quantized: &Model,
        original: &Original,
        stand_in: &StandIn,
        probe: Probe,
    ) -> Result<Self> {
        let observed = [&original.inputs[..], &[original.output]].concat();
        let mut callees = float.rest.clone();
        callees.functions.extend(quantized.rest.functions.iter().cloned());
        callees.functions.push(Function { name: STAND_IN.into(), ..stand_in.function.clone() });
        Ok(Self {
            probe,
            observer: Program::for_calls(&Model::new(float.function.without_results(), float.rest.clone()), &observed)?,
            observed,
            hybrid: Program::for_calls(
                &Model::new(with_call(&float.function, original, &stand_in.function)?, callees),
                &[],
            )?,
        })
    }

    /// `exact_results` are those that `scorer` scores.
    pub fn measure(&self, inputs: &[Tensor], exact_results: &[Tensor], scorer: &Hybrid) -> Result<UnitSums> {
        let (mut sums, mut failure) = (UnitSums::default(), None);
        let (output, positions) = (self.observed.len() - 1, scorer.positions(inputs));
        // An input from outside the loop is computed once, and holds for all trips.
        let mut latest: Vec<Option<Tensor>> = vec![None; output];
        self.observer.call(inputs, |value, tensor| {
            for (slot, _) in latest.iter_mut().zip(&self.observed).filter(|(_, observed)| **observed == value) {
                *slot = Some(tensor.clone());
            }
            if value != self.observed[output] {
                return;
            }
            let arguments: Vec<_> = latest.iter().flatten().chain(inputs).cloned().collect();
            match self.probe.measure(&arguments, tensor, &positions) {
                Ok((trip, _)) => sums.merge(trip),
                Err(error) => failure = Some(error),
            }
        })?;
        if let Some(error) = failure {
            return Err(error);
        }
        sums.effect = scorer.errors(inputs, exact_results, &scorer.scored(self.hybrid.call(inputs, |_, _| {})?));
        Ok(sums)
    }
}

/// `function` with a call of `stand_in` in place of the unit's output.
fn with_call(function: &Function, original: &Original, stand_in: &Function) -> Result<Function> {
    let operands = [&original.inputs, function.arguments()].concat();
    let mut function = function.clone();
    function.rewrite(|builder, op| {
        if op.results != [original.output] {
            builder.push(op);
            return Ok(());
        }
        let mut results = vec![original.output];
        results.extend(stand_in.result_types[1..].iter().map(|ty| builder.values.add(ty.clone())));
        builder
            .emit(Operation::new("func.call", &operands, &results).with("callee", Attribute::Symbol(STAND_IN.into())));
        Ok(())
    })?;
    Ok(function)
}
