//! Compares the results of two models. In a run of calls each carries its own state, so drift shows.

use std::collections::HashMap;

use super::accuracy::Scores;
use super::format::{Report, StateReport};
use super::outputs::OutputSums;
use super::totals::{SampleFigures, Totals, scores_of};
use crate::calibrate::{Fidelity, Padding, Positions};
use crate::data::{Call, CallLabels, Dataset, Run, holds_nan};
use crate::error::{Error, Result, error};
use crate::execute::{Pass, Program, Watcher, bytes_of};
use crate::ir::{Function, Tensor, Type};
use crate::model::{Model, state};
use crate::progress::Progress;

/// A result that the report has a line for.
struct Output {
    entry: usize,
    position: usize,
    name: String,
    ty: Type,
}

/// The results of one run that are compared, by call and position.
struct Results {
    wanted: Vec<Vec<bool>>,
    kept: HashMap<(usize, usize), Tensor>,
    expected_bytes: usize,
}

impl Watcher for Results {
    fn result(&mut self, call: usize, position: usize, tensor: &Tensor) {
        if self.wanted[call][position] {
            self.kept.insert((call, position), tensor.clone());
        }
    }

    fn expected_bytes(&self) -> usize {
        self.expected_bytes
    }

    fn held(&mut self) -> Vec<&mut Tensor> {
        self.kept.values_mut().collect()
    }
}

struct Comparer<'a> {
    programs: [&'a Program; 2],
    outputs: Vec<Output>,
    padding: Option<Padding>,
}

/// Without a `quantized` model, the float one is compared with itself.
pub fn compare(float: &Model, quantized: Option<&Model>, samples: &Dataset, progress: &dyn Progress) -> Result<Report> {
    let exact = Program::new(float, samples, &[])?;
    let approximate = quantized.map(|model| Program::new(model, samples, &[])).transpose()?;
    let comparer = Comparer {
        programs: [&exact, approximate.as_ref().unwrap_or(&exact)],
        outputs: outputs(&exact, samples),
        padding: Padding::find(samples, &|inputs| exact.call(inputs, |_, _| {}))?,
    };
    let (mut totals, mut state) = (Totals::new(comparer.outputs.len()), Fidelity::default());
    let programs: Vec<_> = std::iter::once(&exact).chain(&approximate).collect();
    Pass { name: "Comparing", programs: &programs, samples, progress }.run(
        |run| comparer.watch(run),
        |run, results| comparer.measure(run, [&results[0], &results[programs.len() - 1]]),
        |(figures, last_state)| {
            state += last_state;
            totals.add(figures, samples)
        },
    )?;

    let mut report = totals.finish(&comparer.outputs.iter().map(|output| output.ty.clone()).collect::<Vec<_>>());
    for (figures, output) in report.outputs.iter_mut().zip(&comparer.outputs) {
        figures.name.clone_from(&output.name);
    }
    report.state = samples.wiring().map(|_| describe_state(comparer.programs[1], state));
    Ok(report)
}

/// The results that are no state; all of them if there are no others.
fn outputs(program: &Program, samples: &Dataset) -> Vec<Output> {
    let ports = |entry: usize| &program.wiring.ports[entry].results;
    let has_others = samples.entries().iter().any(|&entry| ports(entry).contains(&None));
    let mut outputs = Vec::new();
    for &entry in samples.entries() {
        let function = &program.entries[entry];
        let prefix = if samples.entries().len() > 1 { format!("{}.", function.name) } else { String::new() };
        for (position, ty) in program.result_types(entry).enumerate() {
            if ports(entry)[position].is_none() || !has_others {
                outputs.push(Output { entry, position, name: format!("{prefix}out{position}"), ty: ty.clone() });
            }
        }
    }
    outputs
}

fn describe_state(program: &Program, fidelity: Fidelity) -> StateReport {
    let (wiring, mut types) = (&program.wiring, Vec::<(String, usize)>::new());
    let (mut bytes_per_token, mut tensors) = (None, 0);
    for slot in 0..wiring.slots.len() {
        let read_as = |(entry, ports): (&Function, &state::Ports)| {
            let position = ports.arguments.iter().position(|&read| read == Some(slot))?;
            Some((entry.values[entry.arguments()[position]].clone(), ports.result_for(slot).is_some()))
        };
        let Some((ty, is_updated)) = program.entries.iter().zip(&wiring.ports).find_map(read_as) else { continue };
        tensors += 1;
        match types.iter_mut().find(|(known, _)| *known == ty.to_string()) {
            Some((_, count)) => *count += 1,
            None => types.push((ty.to_string(), 1)),
        }
        if let Some(axis) = state::position_axis(wiring, &program.entries, slot).filter(|_| is_updated) {
            let dims = ty.dims().unwrap_or_default();
            let size = |dims: &[Option<usize>]| dims.iter().flatten().product::<usize>();
            let elements = size(&dims[..axis]) * size(&dims[axis + 1..]) / dims[0].map_or(1, |_| program.batch());
            *bytes_per_token.get_or_insert(0) += elements * ty.scalar().map_or(0, |scalar| scalar.bytes());
        }
    }
    let types = types.into_iter().map(|(ty, count)| format!("{count} x {ty}")).collect();
    StateReport { tensors, types, bytes_per_token, sqnr_db: fidelity.decibels() }
}

impl Comparer<'_> {
    /// By call and position: the outputs, and the state as the run leaves it.
    fn wanted(&self, run: &Run) -> Vec<Vec<bool>> {
        let wiring = &self.programs[0].wiring;
        /// Of a larger state, some tensors stand for all.
        const MOST_STATE_BYTES: usize = 32 << 20;
        // An odd stride takes keys and values in turn.
        let stride = (wiring.slots.iter().map(bytes_of).sum::<usize>() / MOST_STATE_BYTES) | 1;
        let mut is_final: Vec<_> = (0..wiring.slots.len()).rev().map(|from_last| from_last % stride == 0).collect();
        let mut wanted = Vec::new();
        for call in run.calls.iter().rev() {
            let slots = wiring.ports[call.entry].results.iter();
            let mut of_call: Vec<_> =
                slots.map(|slot| slot.is_some_and(|slot| std::mem::take(&mut is_final[slot]))).collect();
            for output in self.outputs.iter().filter(|output| output.entry == call.entry) {
                of_call[output.position] = true;
            }
            wanted.push(of_call);
        }
        wanted.reverse();
        wanted
    }

    fn watch(&self, run: &Run) -> Results {
        let (wanted, mut expected_bytes) = (self.wanted(run), 0);
        for (call, wanted) in run.calls.iter().zip(&wanted) {
            let types = self.programs[0].result_types(call.entry).zip(wanted);
            expected_bytes += types.filter(|(_, is_wanted)| **is_wanted).map(|(ty, _)| bytes_of(ty)).sum::<usize>();
        }
        Results { wanted, kept: HashMap::new(), expected_bytes }
    }

    /// The figures of the outputs, and the error of the last state.
    fn measure(&self, run: &Run, results: [&Results; 2]) -> Result<(SampleFigures, Fidelity)> {
        let mut outputs = vec![OutputSums::default(); self.outputs.len()];
        let (mut scores, mut state, mut float_gives_nan) = (Ok(Scores::default()), Fidelity::default(), false);
        let positions = Positions::of_run(self.padding.as_ref(), run);
        let in_sample = |error: Error| error.note(format!("in sample {}", run.name));
        for (number, call) in run.calls.iter().enumerate() {
            let slots = &self.programs[0].wiring.ports[call.entry].results;
            let mut is_first = true;
            for position in (0..slots.len()).filter(|&position| results[0].wanted[number][position]) {
                let [exact, approximate] = [0, 1].map(|model| {
                    let tensor = results[model].kept[&(number, position)].clone();
                    state::real_values(&self.programs[model].entries[call.entry], position, tensor)
                });
                if exact.shape() != approximate.shape() {
                    let error =
                        error!("the float model gives {}, and the quantized one {}", exact.ty(), approximate.ty());
                    return Err(in_sample(error));
                }
                if slots[position].is_some() {
                    state += Fidelity::of(&exact, &approximate);
                }
                let Some(line) =
                    self.outputs.iter().position(|output| (output.entry, output.position) == (call.entry, position))
                else {
                    continue;
                };
                outputs[line].merge(OutputSums::of(
                    &exact,
                    &approximate,
                    &self.outputs[line].ty,
                    positions.of_result(position, &exact),
                ));
                float_gives_nan |= holds_nan(&exact);
                if std::mem::take(&mut is_first) {
                    scores = scores.and_then(|earlier| {
                        add_scores(earlier, call, &positions, [exact, approximate]).map_err(in_sample)
                    });
                }
            }
        }
        Ok((SampleFigures { name: run.name.clone(), outputs, scores, float_gives_nan }, state))
    }
}

fn add_scores(
    mut scores: Scores,
    call: &Call,
    positions: &Positions,
    [exact, approximate]: [Tensor; 2],
) -> Result<Scores> {
    match &call.labels {
        CallLabels::None => {}
        CallLabels::NextTokens(rows) => scores.continue_sequences([&exact, &approximate], rows),
        CallLabels::Of(samples, number) => {
            scores.merge(scores_of(samples, *number, positions, [&[exact], &[approximate]])?)
        }
    }
    Ok(scores)
}
