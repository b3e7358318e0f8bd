//! Gets each problem its fit: from the journal, from this process, or from a worker of the cluster.
//!
//! Fits come back in the order of their problems, so a cluster changes no result.

use std::collections::VecDeque;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use super::journal::Journal;
use super::problem::{Fit, LayerProblem};
use super::shortfall::Shortfall;
use crate::budget::Budget;
use crate::error::Result;
use crate::execute::Machines;
use crate::execute::workers::{self, TaskKind, Ticket, Workers};
use crate::ir::{self, Pager, Tensor};
use crate::rewrite::recipe::EncodedMatrix;

pub type Outcome = Result<Fit, Shortfall>;

/// Each problem comes with a `T`, which is handed back with its outcome.
pub struct FitQueue<'a, T> {
    journal: Option<&'a Journal>,
    workers: Option<Arc<Workers>>,
    waiting: VecDeque<Waiting<T>>,
}

struct Waiting<T> {
    purpose: T,
    answer: Answer,
    /// Where the journal is to keep the fit.
    path: Option<PathBuf>,
    /// That of each weight.
    pagers: Vec<Option<Arc<Pager>>>,
}

enum Answer {
    Known(Box<Outcome>),
    Awaited(Arc<Workers>, Ticket),
}

impl<'a, T> FitQueue<'a, T> {
    pub fn new(journal: Option<&'a Journal>) -> Self {
        Self { journal, workers: Machines::current().workers, waiting: VecDeque::new() }
    }

    /// A worker gets `problem` only if the caller `can_go_on` without its fit.
    pub fn push(&mut self, problem: LayerProblem, purpose: T, can_go_on: bool) -> Result<()> {
        let mut path = self.journal.and_then(|journal| journal.path_of(&problem));
        let kept = self.journal.zip(path.as_ref()).and_then(|(journal, path)| journal.find(path));
        let answer = match (kept, &self.workers) {
            (Some(fit), _) => {
                path = None;
                Answer::Known(Box::new(Ok(fit)))
            }
            (None, Some(workers)) if can_go_on => {
                Answer::Awaited(workers.clone(), workers.submit(TaskKind::Fit, &[&workers.store(&problem)?])?)
            }
            (None, _) => Answer::Known(Box::new(problem.fit())),
        };
        let pagers = problem.weights.iter().map(|weight| weight.matrix.pager().cloned()).collect();
        self.waiting.push_back(Waiting { purpose, answer, path, pagers });
        Ok(())
    }

    /// The oldest outcome, if it is known or the queue is full.
    pub fn pop_due(&mut self) -> Result<Option<(T, Outcome)>> {
        let Some(Waiting { answer: Answer::Awaited(workers, _), .. }) = self.waiting.front() else { return self.pop() };
        let bytes_of = |waiting: &Waiting<T>| match &waiting.answer {
            Answer::Known(_) => 0,
            Answer::Awaited(_, ticket) => ticket.bytes,
        };
        let bytes: usize = self.waiting.iter().map(bytes_of).sum();
        let is_full = self.waiting.len() > workers.window()? || bytes > Budget::current().task_bytes();
        if is_full { self.pop() } else { Ok(None) }
    }

    /// The oldest outcome, however long it takes.
    pub fn pop(&mut self) -> Result<Option<(T, Outcome)>> {
        let Some(Waiting { purpose, answer, path, pagers }) = self.waiting.pop_front() else { return Ok(None) };
        let mut outcome = match answer {
            Answer::Known(outcome) => *outcome,
            Answer::Awaited(workers, ticket) => workers.wait(ticket)?,
        };
        if let Ok(fit) = &mut outcome {
            if let Some((journal, path)) = self.journal.zip(path) {
                journal.keep(fit, &path);
            }
            for (fitted, pager) in fit.weights.iter_mut().zip(&pagers) {
                fitted.iter_mut().for_each(|fitted| park(&mut fitted.matrix, pager.as_ref()));
            }
        }
        Ok(Some((purpose, outcome)))
    }
}

/// The codes of a weight that lies in a file wait in one too, wherever they have come from.
fn park(matrix: &mut EncodedMatrix, pager: Option<&Arc<Pager>>) {
    for tensor in [&mut matrix.codes, &mut matrix.scales, &mut matrix.zero_points] {
        *tensor = Tensor::clone(tensor).parked(pager);
    }
}

/// A worker's side of it.
pub fn answer(task: &mut dyn Read) -> Result<Vec<u8>> {
    let problem: LayerProblem = ir::within_budget(|| workers::deserialize(task))?;
    workers::to_bytes(&problem.fit())
}
