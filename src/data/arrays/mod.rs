//! Files of named arrays: npy, npz, safetensors and TFRecord.

mod checkpoint;
mod npy;
mod safetensors;
pub mod tfrecord;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::{NamedTempFile, TempPath};

pub use self::safetensors::{WEIGHTS_DIGEST, is_weights_file};
pub use checkpoint::{checkpoint_companions, checkpoint_files, open_checkpoint};
pub use npy::write_npz;

use crate::error::{Error, Result, error};
use crate::ir::{Mapped, Scalar, Tensor, Type};
use crate::limits::check_size;
use crate::options::{InputFile, StoredArray};

/// An array in a file, of which only the header has been read.
pub struct Array {
    /// The file's stem, for an .npy file.
    pub name: String,
    /// The element type; or what the file calls it, if we cannot read it. That matters only once it is used.
    element: Result<Scalar, String>,
    pub shape: Vec<usize>,
    pub path: Arc<Path>,
    place: Place,
    is_big_endian: bool,
    is_column_major: bool,
    /// A plain copy of a large array that cannot be read in parts as it is stored.
    unpacked: Mutex<Option<Arc<TempPath>>>,
}

enum Place {
    /// At this offset in the file.
    Plain(u64),
    /// In a zip archive's member, after a header. `stored_at` is its offset, unless it is compressed.
    Member {
        index: usize,
        header: u64,
        stored_at: Option<u64>,
    },
    /// Among the tensors of the TFRecord record at this offset.
    Record {
        offset: u64,
        index: usize,
    },
    Given(StoredArray),
}

/// Arrays that belong together, as those of one .npz file do, and their name in messages.
pub type NamedArrays = (PathBuf, Vec<Array>);

/// The arrays in a file, whose format is told by its content.
pub fn open_arrays(file: &InputFile) -> Result<Vec<Array>> {
    Ok(open_records(file)?.into_iter().flat_map(|(_, arrays)| arrays).collect())
}

/// The arrays of each record of a TFRecord file, or of each group in memory. Any other file is one record.
pub fn open_records(file: &InputFile) -> Result<Vec<NamedArrays>> {
    if let Some(groups) = file.arrays() {
        let open = |name: &Path, arrays: &[StoredArray]| arrays.iter().map(|array| Array::given(array, name)).collect();
        return Ok(groups.iter().map(|(name, arrays)| (name.clone(), open(name, arrays))).collect());
    }
    let path = file.on_disk().ok_or_else(|| error!("{file} holds no arrays"))?;
    let records = read_headers(path).map_err(|cause| unreadable(path, &cause))?;
    let is_single = records.len() == 1;
    let name_of = |number: usize| if is_single { path.to_owned() } else { format!("{file}[{number}]").into() };
    Ok(records.into_iter().enumerate().map(|(number, arrays)| (name_of(number), arrays)).collect())
}

fn read_headers(path: &Path) -> io::Result<Vec<Vec<Array>>> {
    let mut file = File::open(path)?;
    let mut start = Vec::new();
    (&file).take(tfrecord::HEADER as u64).read_to_end(&mut start)?;
    file.rewind()?;

    let path = Arc::from(path);
    match start[..] {
        _ if tfrecord::length_in(&start).is_some() => tfrecord::open(file, &path),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Ok(vec![vec![npy::open_npy(file, &path)?]]),
        [b'P', b'K', 3 | 5, ..] => Ok(vec![npy::open_npz(file, &path)?]),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(vec![safetensors::open(file, &path)?]),
        [0x1F, 0x8B, ..] => Err(io::Error::other("it is compressed with GZIP; unpack it first, with `gzip -dc`")),
        [0x78, 0x01 | 0x5E | 0x9C | 0xDA, ..] => {
            Err(io::Error::other("it is compressed with ZLIB; write it again without compression"))
        }
        _ => Err(io::Error::other("it is not an npy, npz, safetensors or TFRecord file")),
    }
}

/// All arrays of numbers in a file or in a sharded checkpoint, with their names.
pub fn read_arrays(file: &InputFile) -> Result<Vec<(String, Tensor)>> {
    let readable = open_checkpoint(file)?.into_iter().filter(|array| array.element.is_ok());
    readable.map(|array| Ok((array.name.clone(), array.read()?))).collect()
}

fn read_given(array: &StoredArray, elements: Range<usize>) -> io::Result<Tensor> {
    let mut tensor = Tensor::zeros(array.scalar, &[elements.len()]);
    array.data.read_at(elements.start * array.scalar.bytes(), tensor.data_mut())?;
    Ok(tensor)
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!("cannot read {}: the file is cut short", path.display()),
        _ => Error::io("read", path, cause),
    }
}

impl Array {
    /// Checks the shape against the `available` bytes, so that no header can demand more memory.
    fn new(
        name: String,
        scalar: Scalar,
        shape: Vec<usize>,
        path: &Arc<Path>,
        place: Place,
        available: u64,
    ) -> io::Result<Self> {
        let bytes = shape.iter().try_fold(scalar.bytes(), |bytes, &size| bytes.checked_mul(size.max(1)));
        if bytes.is_none_or(|bytes| bytes as u64 > available && !shape.contains(&0)) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Self::unchecked(name, Ok(scalar), shape, path.clone(), place))
    }

    /// An array whose elements, which the file calls `element`, we cannot read.
    fn unsupported(name: String, element: String, path: &Arc<Path>) -> Self {
        Self::unchecked(name, Err(element), Vec::new(), path.clone(), Place::Plain(0))
    }

    /// One that a caller has handed over, in the group that messages call `name`.
    fn given(array: &StoredArray, name: &Path) -> Self {
        Self::unchecked(
            array.key.clone(),
            Ok(array.scalar),
            array.shape.clone(),
            name.into(),
            Place::Given(array.clone()),
        )
    }

    fn unchecked(
        name: String,
        element: Result<Scalar, String>,
        shape: Vec<usize>,
        path: Arc<Path>,
        place: Place,
    ) -> Self {
        let unpacked = Mutex::default();
        Self { name, element, shape, path, place, is_big_endian: false, is_column_major: false, unpacked }
    }

    pub fn scalar(&self) -> Result<Scalar> {
        self.element.clone().map_err(|element| {
            error!("`{}` holds {element}, which is not plain numbers of a type that we read", self.name.escape_debug())
                .in_file(self.path.display())
                .help("save it as float32 or as integers")
        })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn ty(&self) -> Result<Type> {
        Ok(Type::tensor(&self.shape, self.scalar()?))
    }

    pub fn is_in_record(&self) -> bool {
        matches!(self.place, Place::Record { .. })
    }

    /// Checks that `elements` can be read. A few bytes can stand for a huge array, unless the file
    /// holds it as it is.
    pub fn check_size(&self, elements: usize) -> Result<()> {
        let is_held_whole = self.is_column_major || self.is_in_record();
        let is_unpacked_whole = is_held_whole || matches!(self.place, Place::Member { stored_at: None, .. });
        let in_file = |error: Error| error.in_file(self.path.display());
        if is_unpacked_whole {
            check_size(&[self.len()], 0).map_err(in_file)?;
        }
        check_size(&[if is_held_whole { self.len() } else { elements }], self.scalar()?.bytes()).map_err(in_file)
    }

    pub fn read(&self) -> Result<Tensor> {
        self.check_size(self.len())?;
        self.read_whole(self.scalar()?).map_err(|cause| unreadable(&self.path, &cause))
    }

    /// The file that holds it, to be mapped.
    pub fn file(&self) -> Option<File> {
        match &self.place {
            Place::Given(array) => array.data.spill().map(|(file, _)| file),
            _ => File::open(&self.path).ok(),
        }
    }

    /// The array where it lies in `file`, which is its own. `None` unless it is stored as a tensor holds it.
    pub fn in_place(&self, file: &Mapped) -> Option<Tensor> {
        let scalar = self.element.clone().ok().filter(|&scalar| scalar != Scalar::Bool && !self.is_big_endian)?;
        let offset = match &self.place {
            Place::Plain(_) => self.row_major_offset()?,
            Place::Given(array) => array.data.spill()?.1,
            // An archive's member is read, so that its checksum is verified.
            Place::Member { .. } | Place::Record { .. } => return None,
        };
        Tensor::in_file(scalar, &self.shape, file, offset.try_into().ok()?)
    }

    /// A run of elements in row-major order, as a tensor of rank 1.
    pub fn read_part(&self, elements: Range<usize>) -> Result<Tensor> {
        /// Unpacking a smaller array again for each part is cheaper than a file for it.
        const SMALL_BYTES: usize = 1 << 18;
        if elements.len() == self.len() {
            return Ok(self.read()?.reshaped(&[self.len()]));
        }
        self.check_size(elements.len())?;
        let scalar = self.scalar()?;
        if let Place::Given(array) = &self.place {
            return read_given(array, elements).map_err(|cause| unreadable(&self.path, &cause));
        }
        let part = match self.row_major_offset() {
            Some(offset) => self.read_from(&self.path, offset, scalar, elements),
            None if self.len() * scalar.bytes() <= SMALL_BYTES => {
                self.read_whole(scalar).map(|all| all.strided(&[elements.len()], &[1], elements.start))
            }
            None => self.unpacked(scalar).and_then(|path| self.read_from(&path, 0, scalar, elements)),
        };
        part.map_err(|cause| unreadable(&self.path, &cause))
    }

    /// Where the elements start, if the file holds them uncompressed and in row-major order.
    fn row_major_offset(&self) -> Option<u64> {
        match self.place {
            _ if self.is_column_major => None,
            Place::Plain(offset) => Some(offset),
            Place::Member { header, stored_at, .. } => Some(stored_at? + header),
            Place::Record { .. } | Place::Given(_) => None,
        }
    }

    fn read_from(&self, path: &Path, offset: u64, scalar: Scalar, elements: Range<usize>) -> io::Result<Tensor> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset + (elements.start * scalar.bytes()) as u64))?;
        self.decode(file, scalar, elements.len())
    }

    fn read_whole(&self, scalar: Scalar) -> io::Result<Tensor> {
        if let Place::Given(array) = &self.place {
            return Ok(read_given(array, 0..self.len())?.reshaped(&self.shape));
        }
        let flat = self.with_data(|data| self.decode(data, scalar, self.len()))?;
        Ok(self.in_row_major_order(flat))
    }

    fn in_row_major_order(&self, flat: Tensor) -> Tensor {
        if !self.is_column_major {
            return flat.reshaped(&self.shape);
        }
        let reversed: Vec<_> = self.shape.iter().rev().copied().collect();
        flat.reshaped(&reversed).transposed(&(0..reversed.len()).rev().collect::<Vec<_>>())
    }

    /// Hands `read` the bytes of the elements, as they are stored.
    fn with_data<T>(&self, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        let open_at = |offset: u64| -> io::Result<File> {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset))?;
            Ok(file)
        };
        match self.place {
            Place::Given(ref array) => read(&mut &array.data.read_all()?[..]),
            Place::Plain(offset) => read(&mut open_at(offset)?),
            Place::Record { offset, index } => read(&mut tfrecord::read_tensor(&mut open_at(offset)?, index)?.data()),
            Place::Member { index, header, .. } => {
                let mut archive = zip::ZipArchive::new(io::BufReader::new(open_at(0)?))?;
                let mut member = archive.by_index(index)?;
                io::copy(&mut (&mut member).take(header), &mut io::sink())?;
                let result = read(&mut member)?;
                // The checksum is verified at the member's end.
                io::copy(&mut member, &mut io::sink())?;
                Ok(result)
            }
        }
    }

    fn decode(&self, mut data: impl Read, scalar: Scalar, count: usize) -> io::Result<Tensor> {
        let mut tensor = Tensor::zeros(scalar, &[count]);
        let bytes = tensor.data_mut::<u8>();
        data.read_exact(bytes)?;
        if self.is_big_endian {
            let parts = if matches!(scalar, Scalar::Complex(_)) { 2 } else { 1 };
            for number in bytes.chunks_mut(scalar.bytes() / parts) {
                number.reverse();
            }
        }
        if scalar == Scalar::Bool {
            for byte in bytes {
                *byte = u8::from(*byte != 0);
            }
        }
        Ok(tensor)
    }

    /// A temporary file with the data in row-major order, and in its own byte order.
    fn unpacked(&self, scalar: Scalar) -> io::Result<Arc<TempPath>> {
        let mut slot = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = &*slot {
            return Ok(path.clone());
        }
        let mut file = NamedTempFile::new()?;
        // In the caller's pool, a thread that waits for the transpose could take up another
        // sample of this array, and block on the lock that it holds itself.
        let in_own_pool = || {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().map_err(io::Error::other)?;
            pool.install(|| self.with_data(|data| self.unpack(data, scalar, &mut file)))
        };
        let ended = std::thread::scope(|scope| scope.spawn(in_own_pool).join());
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(slot.insert(Arc::new(file.into_temp_path())).clone())
    }

    fn unpack(&self, data: &mut dyn Read, scalar: Scalar, file: &mut impl Write) -> io::Result<()> {
        if !self.is_column_major {
            return io::copy(data, file).map(drop);
        }
        let mut flat = Tensor::zeros(scalar, &[self.len()]);
        data.read_exact(flat.data_mut())?;
        file.write_all(self.in_row_major_order(flat).data())
    }
}
