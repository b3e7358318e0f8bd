//! Keeps each finished fit in a folder, so that a job that was interrupted does not make it again.
//!
//! A fit is filed under a hash of all that went into it. So a file of another model, other samples or
//! other settings is never found, and a job that resumes writes the same bytes as one that ran through.
//! Each file ends in a checksum, and a damaged fit is made again.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::Xxh3;

use super::problem::{Fit, LayerProblem};
use crate::execute::{Machines, workers};
use crate::wording::count;

/// A job that is younger loses too little to be worth the files.
const LEAST_AGE: Duration = Duration::from_secs(5);

const EXTENSION: &str = "fit";

pub struct Journal {
    folder: PathBuf,
    keeps_from: Instant,
    resumed_weights: AtomicUsize,
    /// After this, nothing more is written.
    failure: OnceLock<io::Error>,
}

impl Journal {
    pub fn new(folder: PathBuf) -> Self {
        Self::keeping_from(folder, Instant::now() + LEAST_AGE)
    }

    pub fn keeping_from(folder: PathBuf, keeps_from: Instant) -> Self {
        Self { folder, keeps_from, resumed_weights: AtomicUsize::new(0), failure: OnceLock::new() }
    }

    /// Deletes the fits in `folder`, and the folder itself unless it holds something else.
    pub fn remove(folder: &Path) {
        // What cannot be deleted only takes space.
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            if file.path().extension().is_some_and(|extension| extension == EXTENSION) {
                _ = fs::remove_file(file.path());
            }
        }
        _ = fs::remove_dir(folder);
    }

    pub fn notes(&self) -> Vec<String> {
        let (folder, resumed) = (self.folder.display(), self.resumed_weights.load(Ordering::Relaxed));
        let mut notes = Vec::new();
        if resumed > 0 {
            notes.push(format!("resumed from {folder}, which held the fits of {}", count(resumed, "weight")));
        }
        if let Some(cause) = self.failure.get() {
            notes.push(format!("cannot write to {folder} ({cause}), so an interrupted job would start over"));
        }
        notes
    }

    /// Where the fit of `problem` is kept.
    pub(super) fn path_of(&self, problem: &LayerProblem) -> Option<PathBuf> {
        Some(self.folder.join(format!("{:032x}.{EXTENSION}", hash_of(problem)?)))
    }

    pub(super) fn find(&self, path: &Path) -> Option<Fit> {
        let fit: Fit = workers::deserialize(&mut &read_checked(path)?[..]).ok()?;
        self.resumed_weights.fetch_add(fit.weights.len(), Ordering::Relaxed);
        Some(fit)
    }

    pub(super) fn keep(&self, fit: &Fit, path: &Path) {
        if Instant::now() >= self.keeps_from
            && self.failure.get().is_none()
            && let Err(cause) = self.write(fit, path)
        {
            _ = self.failure.set(cause);
        }
    }

    /// The file gets its name once it is whole and on the disk.
    fn write(&self, fit: &Fit, path: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let draft = self.folder.join(format!("draft-{}.{EXTENSION}", std::process::id()));
        let mut bytes = workers::to_bytes(fit).map_err(io::Error::other)?;
        bytes.extend(checksum(path, &bytes));
        fs::write(&draft, bytes)?;
        File::options().write(true).open(&draft)?.sync_all()?;
        fs::rename(draft, path)
    }
}

/// It covers the file's name too, so that one fit cannot pass for another.
fn checksum(path: &Path, content: &[u8]) -> [u8; 16] {
    let mut hasher = Xxh3::new();
    hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(content);
    hasher.digest128().to_le_bytes()
}

/// What the file holds ahead of its checksum. `None` if it is missing or has changed.
fn read_checked(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let (content, stored) = bytes.split_last_chunk()?;
    let length = (checksum(path, content) == *stored).then_some(content.len())?;
    bytes.truncate(length);
    Some(bytes)
}

fn hash_of(problem: &LayerProblem) -> Option<u128> {
    struct Hasher(Xxh3);

    impl io::Write for Hasher {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    // Each kind of device rounds its sums in its own way.
    let device = Machines::current().accelerator.map(|accelerator| accelerator.kind().to_owned());
    let mut hasher = Hasher(Xxh3::new());
    workers::serialize(&(env!("CARGO_PKG_VERSION"), device, problem), &mut hasher).ok()?;
    Some(hasher.0.digest128())
}
