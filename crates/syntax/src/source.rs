//! Opens a model file, and tells MLIR text from what people pass by mistake.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::{bytecode, parser};
use quantize_base::error::{Error, Result, bail, error};
use quantize_ir::Module;

/// Reads a module from memory. Errors have a line and a column, but no file name.
pub fn parse(bytes: &[u8]) -> Result<Module> {
    match decode_utf16(bytes) {
        Some(text) => parse(&text),
        None => parse_from_line(bytes, 1, &|_| {}),
    }
}

/// The bytes of a model file.
pub struct Source {
    name: String,
    path: PathBuf,
    content: Content,
}

enum Content {
    Mapped(Mmap),
    Read(Vec<u8>),
}

impl Source {
    /// Maps a file, or reads a pipe. `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(error!("{} is a folder, not a model file", path.display()).help(EXPORT_ADVICE));
        }
        match path.to_str() {
            Some("-") => Self::new("<stdin>".as_ref(), Content::read(std::io::stdin().lock())),
            _ => Self::new(path, File::open(path).and_then(Content::map)),
        }
    }

    /// A file that is open already, and that messages call `name`.
    pub fn of_file(name: &Path, file: File) -> Result<Self> {
        Self::new(name, Content::map(file))
    }

    /// The same for the content of a file.
    pub fn of_bytes(name: &Path, bytes: Vec<u8>) -> Result<Self> {
        Self::new(name, Ok(Content::Read(bytes)))
    }

    fn new(path: &Path, content: std::io::Result<Content>) -> Result<Self> {
        let content = content.map_err(|cause| Error::io("read", path, &cause))?;
        let content = decode_utf16(content.bytes()).map_or(content, Content::Read);
        Ok(Self { name: path.display().to_string(), path: path.to_owned(), content })
    }

    /// What messages call this file.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        self.content.bytes()
    }

    /// Gives the pages under `read` back to the system, if it is a part of [`Self::bytes`].
    pub fn release(&self, read: &[u8]) {
        if self.bytes().as_ptr_range().contains(&read.as_ptr()) {
            self.content.release(read);
        }
    }

    /// Whether `text` occurs in the file. That is much faster to tell than what the module holds.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(self.content.bytes(), text.as_bytes()).is_some()
    }

    /// The module as it is written: packed and external weights stay so.
    pub fn parse(&self) -> Result<Module> {
        self.parse_part(self.content.bytes(), 1)
    }

    /// Parses the parts between `// -----` lines one by one.
    pub fn parse_parts(&self) -> impl Iterator<Item = Result<Module>> {
        split_into_parts(self.content.bytes()).into_iter().map(|(part, line)| self.parse_part(part, line))
    }

    fn parse_part(&self, part: &[u8], line: u32) -> Result<Module> {
        parse_from_line(part, line, &|read| self.content.release(read)).map_err(|error| error.in_file(&self.name))
    }
}

impl Content {
    fn read(mut reader: impl Read) -> std::io::Result<Self> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        Ok(Self::Read(bytes))
    }

    fn map(file: File) -> std::io::Result<Self> {
        // SAFETY: the map is only read. As for any tool that maps its input, the file must not
        // be truncated meanwhile; our own outputs replace a file by renaming.
        match unsafe { Mmap::map(&file) } {
            Ok(map) if !map.is_empty() => Ok(Self::Mapped(map)),
            _ => Self::read(file),
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read(bytes) => bytes,
        }
    }

    /// Gives the pages under `read`, a part of the content, back to the system.
    #[cfg(unix)]
    fn release(&self, read: &[u8]) {
        if let Self::Mapped(map) = self {
            let offset = read.as_ptr().addr() - map.as_ptr().addr();
            // SAFETY: the map is shared and never written, so a dropped page is read from the
            // file again and holds the same bytes. A failure only leaves the pages in memory.
            _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, read.len()) };
        }
    }

    #[cfg(not(unix))]
    fn release(&self, _: &[u8]) {}
}

/// The text between `// -----` lines, each part with the number of its first line.
fn split_into_parts(mut text: &[u8]) -> Vec<(&[u8], u32)> {
    let (mut parts, mut line) = (Vec::new(), 1u32);
    while bytecode::find(text).is_none()
        && let Some(separator) = find_separator(text)
    {
        let part = &text[..separator.start];
        parts.push((part, line));
        line = line.saturating_add(memchr::memchr_iter(b'\n', part).count() as u32);
        text = &text[separator.end..];
    }
    parts.push((text, line));
    parts
}

/// The next `// -----` that has a line to itself.
fn find_separator(text: &[u8]) -> Option<Range<usize>> {
    const SEPARATOR: &[u8] = b"// -----";
    let is_blank = |byte: &&u8| matches!(byte, b' ' | b'\t' | b'\r');
    memchr::memmem::find_iter(text, SEPARATOR).map(|start| start..start + SEPARATOR.len()).find(|found| {
        let before = text[..found.start].iter().rev().find(|byte| !is_blank(byte));
        let after = text[found.end..].iter().find(|byte| !is_blank(byte));
        [before, after].iter().all(|byte| matches!(byte, None | Some(b'\n')))
    })
}

/// Windows PowerShell writes UTF-16 when output is redirected.
fn decode_utf16(bytes: &[u8]) -> Option<Vec<u8>> {
    let encoding = match bytes {
        [0xFF, 0xFE, ..] | [b'\t'..=b'~', 0, b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => encoding_rs::UTF_16LE,
        [0xFE, 0xFF, ..] | [0, b'\t'..=b'~', 0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => encoding_rs::UTF_16BE,
        _ => return None,
    };
    Some(encoding.decode(bytes).0.into_owned().into_bytes())
}

const EXPORT_ADVICE: &str = "export the model as StableHLO or ONNX, and pass that file";

fn parse_from_line(bytes: &[u8], line: u32, release: parser::Release) -> Result<Module> {
    if let Some(bytecode) = bytecode::find(bytes) {
        return bytecode::parse_module(bytecode, release);
    }
    if bytes.starts_with(b"version https://git-lfs") {
        bail!("this is a Git LFS pointer, not the model itself; fetch it with `git lfs pull`");
    }
    let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    parser::parse_module(text, line, release).map_err(|error| match binary_format(bytes) {
        Some(format) => error!("this is {format}, not an MLIR module").help(EXPORT_ADVICE),
        None => error,
    })
}

fn binary_format(bytes: &[u8]) -> Option<&'static str> {
    let is_binary = bytes.iter().take(256).any(|&byte| byte < b' ' && !byte.is_ascii_whitespace());
    Some(match bytes {
        [b'P', b'K', 3, 4, ..] => "a zip archive (such as a PyTorch, Keras or .npz file)",
        [0x1F, 0x8B, ..] => "a gzip archive",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "a TensorFlow Lite model",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors checkpoint",
        [0x08 | 0x0A, ..] if is_binary => "a protocol buffer (such as a TensorFlow .pb file)",
        _ if is_binary => "a binary file",
        _ => return None,
    })
}
