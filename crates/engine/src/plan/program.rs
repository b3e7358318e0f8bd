//! A list of steps over registers, and the loop that runs it.

use std::sync::Arc;

use crate::view::View;
use quantize_base::error::Result;
use quantize_base::limits::check_cancelled;
use quantize_ir::Operation;

/// The state of one run.
pub struct Context<'a> {
    /// Takes the position of an observed value, and the value.
    pub observer: &'a mut dyn FnMut(usize, &View),
    /// Since the outermost running loop began; `None` outside loops.
    pub trips: Option<usize>,
}

pub type Action = Box<dyn Fn(Vec<View>, &mut Context) -> Result<Vec<View>> + Send + Sync>;

pub enum Source {
    Constant(View),
    Register(usize),
    /// The last use of a register, which frees its memory.
    Taken(usize),
}

pub struct Step {
    pub action: Action,
    pub inputs: Vec<Source>,
    /// `None` for a result that nothing reads.
    pub outputs: Vec<Option<usize>>,
    pub origin: Arc<Operation>,
}

pub struct Program {
    pub registers: usize,
    pub arguments: Vec<Option<usize>>,
    pub steps: Vec<Step>,
    pub results: Vec<Source>,
}

impl Program {
    pub fn run(&self, arguments: Vec<View>, context: &mut Context) -> Result<Vec<View>> {
        let mut registers = vec![None; self.registers];
        store(&mut registers, &self.arguments, arguments);
        for step in &self.steps {
            check_cancelled()?;
            let results = (step.action)(fetch(&mut registers, &step.inputs), context);
            store(&mut registers, &step.outputs, results.map_err(|error| step.origin.locate(error))?);
        }
        Ok(fetch(&mut registers, &self.results))
    }

    pub fn run_unobserved(&self, arguments: Vec<View>) -> Result<Vec<View>> {
        self.run(arguments, &mut Context { observer: &mut |_, _| {}, trips: None })
    }
}

fn store(registers: &mut [Option<View>], targets: &[Option<usize>], views: Vec<View>) {
    for (target, view) in targets.iter().zip(views) {
        if let Some(register) = *target {
            registers[register] = Some(view);
        }
    }
}

fn fetch(registers: &mut [Option<View>], sources: &[Source]) -> Vec<View> {
    let fetch_one = |source: &Source| match source {
        Source::Constant(view) => Some(view.clone()),
        Source::Register(register) => registers[*register].clone(),
        Source::Taken(register) => registers[*register].take(),
    };
    sources.iter().map(fetch_one).map(|view| view.expect("a register is written before it is read")).collect()
}
