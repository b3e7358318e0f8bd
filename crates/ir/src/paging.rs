//! Tensor memory that lies in files, of which only what was read lately is resident.
//!
//! The system would keep every mapped page until memory runs short. A [`Pager`] counts the bytes that are handed
//! out instead, and gives all pages back whenever they reach its limit. Reading one again costs a minor fault.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use memmap2::Mmap;

use super::{Elements, Module};
use quantize_base::budget::Budget;

/// Shared by the files of one checkpoint, and by all that is made from them.
pub struct Pager {
    budget: Budget,
    /// Counts the times that the pages were given back, from 1.
    round: AtomicUsize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    maps: Vec<Weak<Mmap>>,
    /// Handed out in this round.
    bytes: usize,
}

impl Pager {
    pub fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self { budget, round: AtomicUsize::new(1), ledger: Mutex::default() })
    }

    /// False for so few bytes that a mapping would cost more than it saves.
    pub fn is_worth_mapping(&self, bytes: usize) -> bool {
        bytes > self.budget.unmapped_tensor_bytes()
    }

    pub fn map(self: &Arc<Self>, file: &File) -> io::Result<Mapped> {
        // SAFETY: the mapping is only read. As with any mapped input, the file must not change meanwhile.
        let map = Arc::new(unsafe { Mmap::map(file) }?);
        let mut ledger = self.ledger();
        ledger.maps.retain(|map| map.strong_count() > 0);
        ledger.maps.push(Arc::downgrade(&map));
        Ok(Mapped { range: 0..map.len(), map, pager: self.clone(), is_input: true, counted_in: AtomicUsize::new(0) })
    }

    /// A copy of `bytes` in a temporary file, which has no name and so cannot outlive the process.
    pub(super) fn park(self: &Arc<Self>, bytes: &[u8]) -> io::Result<Mapped> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        Ok(Mapped { is_input: false, ..self.map(&file)? })
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes room for `bytes`, and returns the round that they count in.
    fn admit(&self, bytes: usize) -> usize {
        let limit = self.budget.mapped_bytes();
        // Otherwise a huge tensor and any other that is read in turn with it would drive each other out.
        let bytes = bytes.min(limit / 4 * 3);
        let mut ledger = self.ledger();
        if ledger.bytes + bytes > limit {
            for map in ledger.maps.iter().filter_map(Weak::upgrade) {
                give_back(&map);
            }
            ledger.bytes = 0;
            self.round.fetch_add(1, Ordering::Relaxed);
        }
        ledger.bytes += bytes;
        self.round.load(Ordering::Relaxed)
    }
}

#[cfg(unix)]
fn give_back(map: &Mmap) {
    // SAFETY: the mapping is shared and never written, so a page that is still borrowed comes back the same.
    _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
}

#[cfg(not(unix))]
fn give_back(_: &Mmap) {}

/// A range of a mapped file.
pub struct Mapped {
    map: Arc<Mmap>,
    range: Range<usize>,
    pager: Arc<Pager>,
    /// The file is not ours, so it may change once the job is over.
    pub(super) is_input: bool,
    /// The last of the pager's rounds in which it was read.
    counted_in: AtomicUsize,
}

impl Mapped {
    /// `None` if `range` reaches past the end.
    pub fn part(&self, range: Range<usize>) -> Option<Self> {
        let start = self.range.start;
        (range.end <= self.range.len()).then(|| Self { range: start + range.start..start + range.end, ..self.clone() })
    }

    pub(super) fn pager(&self) -> &Arc<Pager> {
        &self.pager
    }

    /// Where it starts in memory. Asking does not count as reading.
    pub(super) fn address(&self) -> usize {
        self.map.as_ptr().addr() + self.range.start
    }

    pub(super) fn bytes(&self) -> &[u8] {
        if self.counted_in.load(Ordering::Relaxed) != self.pager.round.load(Ordering::Relaxed) {
            self.counted_in.store(self.pager.admit(self.range.len()), Ordering::Relaxed);
        }
        &self.map[self.range.clone()]
    }
}

impl Clone for Mapped {
    fn clone(&self) -> Self {
        let (map, pager) = (self.map.clone(), self.pager.clone());
        Self { map, range: self.range.clone(), pager, is_input: self.is_input, counted_in: AtomicUsize::new(0) }
    }
}

/// Copies the constants of `modules` that lie in a mapped input, each once.
pub fn detach_from_inputs<'a>(modules: impl IntoIterator<Item = &'a mut Module>) {
    let mut copies = HashMap::new();
    for function in modules.into_iter().flat_map(|module| &mut module.functions) {
        function.body_mut().walk_mut(&mut |op| {
            if let Some(data) = op.constant().map(Elements::data).filter(|data| data.is_in_input()) {
                let copy = copies.entry((data.address(), data.ty().to_string())).or_insert_with(|| data.detached());
                op.set("value", copy.clone().into());
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tensor;

    fn counting(count: usize) -> Tensor {
        Tensor::new(&[count / 4, 4], (0..count as i32).collect())
    }

    #[test]
    fn a_parked_tensor_reads_as_before_and_is_copied_to_be_written() {
        let parked = counting(64).parked(Some(&Pager::new(Budget::of_bytes(64))));
        assert!(parked.pager().is_some());
        assert_eq!(parked.part(2..4).part(1..2).integers().collect::<Vec<_>>(), [12, 13, 14, 15]);

        let mut changed = parked.part(1..2);
        changed.data_mut::<i32>()[0] = -1;
        assert_eq!(changed.data::<i32>(), [-1, 5, 6, 7]);
        assert_eq!(parked, counting(64));
    }

    /// The kilobytes that are resident of the mapping that starts at `address`.
    #[cfg(target_os = "linux")]
    fn resident_at(address: usize) -> usize {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let mut lines = maps.lines().skip_while(|line| !line.starts_with(&format!("{address:x}-")));
        let resident = lines.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        resident.trim_end_matches("kB").trim().parse().unwrap()
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn pages_are_given_back_once_others_are_read() {
        let (pager, original) = (Pager::new(Budget::of_bytes(32 << 20)), counting(1 << 18));
        let tensors = [(); 3].map(|()| original.clone().parked(Some(&pager)));
        assert_eq!(tensors[0], original);
        assert_eq!(tensors[1], original);
        assert_eq!(resident_at(tensors[0].address()), 1024);
        assert_eq!(tensors[2], original);
        assert_eq!(resident_at(tensors[0].address()), 0);
        assert_eq!(tensors[0], original);
    }
}
