//! Files that appear whole or not at all, and never in the place of an input.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use same_file::is_same_file;
use tempfile::TempPath;

use super::inputs::weights_of;
use crate::error::{Error, Result, error};
use crate::limits::check_cancelled;
use crate::targets::Registration;

/// The unfinished files, which a signal must not leave behind.
static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn drafts() -> MutexGuard<'static, Vec<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(drafts: &[PathBuf]) {
    for draft in drafts {
        // A draft that was put in its place is gone already.
        _ = fs::remove_file(draft);
    }
}

/// For a thread that is about to end the process, and may hold the lock itself.
pub fn remove_drafts() {
    if let Ok(drafts) = DRAFTS.try_lock() {
        remove(&drafts);
    }
}

/// A signal runs no destructors.
pub fn clean_up_on_sudden_exits() {
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
        // Once SIGXFSZ is caught, a write past the size limit fails like any other.
        let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP, SIGXFSZ]) else { return };
        _ = std::thread::Builder::new().spawn(move || {
            for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
                let drafts = drafts();
                remove(&drafts);
                _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
    }
}

pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Stdout, a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    is_standard_stream(path) || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// What an output file holds.
#[derive(Clone, Copy)]
pub enum OutputKind {
    Model(&'static Registration),
    Weights,
    Statistics,
    Results,
    Spec,
    Report,
}

impl OutputKind {
    /// A name must not promise a format that the file does not have. One without an extension promises none.
    fn check_extension(self, path: &Path) -> Result<()> {
        let (extensions, advice): (&[&str], &str) = match self {
            Self::Model(target) => (target.extensions, &target.advice_on_extensions()),
            Self::Statistics => (&["stats", "pb", "binpb"], "the name of a statistics file ends in .stats or .pb"),
            Self::Results => (&["npz"], "results go to an .npz file"),
            Self::Spec => (&["toml"], "a spec is written as a .toml file"),
            // These need an extension, which is checked with their flags.
            Self::Weights | Self::Report => return Ok(()),
        };
        match path.extension() {
            Some(found) if !extensions.iter().any(|known| has_extension(path, known)) => {
                let (path, found) = (path.display(), found.display());
                Err(error!("cannot write {path}: this output has no .{found} format").help(advice))
            }
            _ => Ok(()),
        }
    }
}

/// The files that one command writes. Each path is checked when it is claimed, ahead of the long work.
pub struct Outputs<'a> {
    /// Only a file that exists can be an input, so most commands never have to list theirs.
    inputs: LazyCell<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + 'a>>,
    claimed: Vec<PathBuf>,
}

impl<'a> Outputs<'a> {
    pub fn new(list_inputs: impl FnOnce() -> Vec<PathBuf> + 'a) -> Self {
        Self { inputs: LazyCell::new(Box::new(list_inputs)), claimed: Vec::new() }
    }

    /// By their absolute paths, which hold in any working folder.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.inputs.iter().filter_map(|input| std::path::absolute(input).ok()).collect()
    }

    pub fn claim(&mut self, path: &Path, kind: OutputKind) -> Result<OutputFile> {
        let mut file = OutputFile { name: path.to_owned(), destination: None, sink: None };
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(error!("cannot write {}: it is a folder", path.display()).help("name a file"));
        }
        self.check_is_no_input(path)?;
        kind.check_extension(path)?;
        // A pipe or a device cannot be replaced, so it is written as it is.
        if is_stream(path) {
            return Ok(file);
        }
        let folder = folder_of(path);
        let resolved =
            path.canonicalize().or_else(|_| Ok(folder.canonicalize()?.join(path.file_name().unwrap_or_default())));
        let resolved = resolved.map_err(|cause| file.failure(&cause).help("create its folder first"))?;
        if self.claimed.contains(&resolved) {
            return Err(error!("cannot write {}: it is also another output of this command", path.display())
                .help("choose another name"));
        }
        self.claimed.push(resolved.clone());
        file.destination = Some(resolved);
        file.open().map_err(|cause| file.failure(&cause))?;
        Ok(file)
    }

    /// Files are compared, not their names, so a link of either kind hides nothing.
    pub(super) fn check_is_no_input(&self, path: &Path) -> Result<()> {
        if is_standard_stream(path) || !path.is_file() {
            return Ok(());
        }
        // Opening a pipe would wait for its writer.
        let is_the_output = |input: &&PathBuf| input.is_file() && is_same_file(input, path).unwrap_or(false);
        let Some(input) = self.inputs.iter().find(is_the_output) else { return Ok(()) };
        let mut error = error!("cannot write {}: it is also an input of this command", path.display());
        let mut modules =
            self.inputs.iter().filter(|file| has_extension(file, "mlir") || has_extension(file, "mlirbc"));
        if let Some(module) = modules.find(|module| weights_of(module).as_ref() == Some(input)) {
            error = error.note(format!("it holds the weights of {}", module.display()));
        }
        if std::path::absolute(input).ok() != std::path::absolute(path).ok() {
            error = error.note(format!("it is the same file as {}", input.display()));
        }
        Err(error.help("choose another name"))
    }
}

pub struct OutputFile {
    name: PathBuf,
    /// `None` for a stream.
    destination: Option<PathBuf>,
    sink: Option<Sink>,
}

struct Sink {
    writer: BufWriter<Box<dyn Write>>,
    draft: Option<TempPath>,
}

impl OutputFile {
    pub fn is_stdout(&self) -> bool {
        is_standard_stream(&self.name)
    }

    fn open(&self) -> io::Result<Sink> {
        let (writer, draft): (Box<dyn Write>, _) = match &self.destination {
            None if self.is_stdout() => (Box::new(io::stdout()), None),
            None => (Box::new(File::options().write(true).open(&self.name)?), None),
            Some(destination) => {
                let mut drafts = drafts();
                let folder = destination.parent().unwrap_or(destination);
                let (file, draft) = tempfile::Builder::new()
                    .prefix(".quantize-")
                    .make_in(folder, |path| File::create_new(path))?
                    .into_parts();
                drafts.push(draft.to_path_buf());
                if let Ok(earlier) = destination.metadata() {
                    file.set_permissions(earlier.permissions())?;
                }
                (Box::new(file), Some(draft))
            }
        };
        Ok(Sink { writer: BufWriter::with_capacity(1 << 20, writer), draft })
    }

    /// Appends what `write` writes. A reader that has gone away is no error.
    pub fn write(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let sink = self.sink.take().map_or_else(|| self.open(), Ok).map_err(|cause| self.failure(&cause))?;
        let writer = &mut self.sink.insert(sink).writer;
        match write(writer).and_then(|()| writer.flush()) {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(self.failure(&cause)),
            // A host that has cancelled the job expects no file of it.
            _ => check_cancelled(),
        }
    }

    pub fn write_bytes(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write(|writer| writer.write_all(bytes.as_ref()))
    }

    /// Puts the file in its place. Dropping it instead leaves any earlier one as it was.
    pub fn finish(mut self) -> Result<()> {
        match (self.sink.take().and_then(|sink| sink.draft), &self.destination) {
            (Some(draft), Some(destination)) => {
                draft.persist(destination).map_err(|failure| self.failure(&failure.error))
            }
            _ => Ok(()),
        }
    }

    fn failure(&self, cause: &io::Error) -> Error {
        let cause = cause.to_string();
        // The draft's own name would only puzzle.
        error!("cannot write {}: {}", self.name.display(), cause.split(" at path ").next().unwrap_or_default())
    }
}
