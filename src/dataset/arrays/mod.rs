//! Files of named arrays: npy, npz, safetensors and TFRecord.

mod checkpoint;
mod npy;
mod safetensors;
pub mod tfrecord;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::{NamedTempFile, TempPath};

pub use checkpoint::open_checkpoint;
pub use npy::write_npz;

use crate::error::{Error, Result, error};
use crate::ir::{Scalar, Tensor, Type};
use crate::limits::check_size;

/// An array in a file, of which only the header has been read.
pub struct Array {
    /// The file's stem, for an .npy file.
    pub name: String,
    pub scalar: Scalar,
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
    Member { index: usize, header: u64, stored_at: Option<u64> },
    /// Among the tensors of the TFRecord record at this offset.
    Record { offset: u64, index: usize },
}

/// The arrays in a file, whose format is told by its content.
pub fn open_arrays(path: &Path) -> Result<Vec<Array>> {
    Ok(open_records(path)?.into_iter().flatten().collect())
}

/// The arrays of each record of a TFRecord file. Any other file is one record.
pub fn open_records(path: &Path) -> Result<Vec<Vec<Array>>> {
    let mut start = Vec::new();
    let file = File::open(path).and_then(|mut file| {
        (&file).take(tfrecord::HEADER as u64).read_to_end(&mut start)?;
        file.rewind().map(|()| file)
    });
    let file = file.map_err(|cause| Error::io("read", path, &cause))?;
    let shared = Arc::from(path);
    let records = match start[..] {
        _ if tfrecord::length_in(&start).is_some() => tfrecord::open(file, &shared),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => npy::open_npy(file, &shared).map(|array| vec![vec![array]]),
        [b'P', b'K', 3 | 5, ..] => npy::open_npz(file, &shared).map(|arrays| vec![arrays]),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::open(file, &shared).map(|arrays| vec![arrays]),
        _ => Err(io::Error::other("it is not an npy, npz, safetensors or TFRecord file")),
    };
    records.map_err(|cause| unreadable(path, &cause))
}

/// All arrays of a file or of a sharded checkpoint, with their names.
pub fn read_arrays(path: &Path) -> Result<Vec<(String, Tensor)>> {
    open_checkpoint(path)?.into_iter().map(|array| Ok((array.name.clone(), array.read()?))).collect()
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
        let (path, unpacked) = (path.clone(), Mutex::default());
        Ok(Self { name, scalar, shape, path, place, is_big_endian: false, is_column_major: false, unpacked })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn ty(&self) -> Type {
        Type::tensor(&self.shape, self.scalar)
    }

    /// A few bytes can stand for a huge array, unless the file holds it as it is.
    pub fn check_size(&self, elements: usize) -> Result<()> {
        let is_packed = matches!(self.place, Place::Member { stored_at: None, .. } | Place::Record { .. });
        let whole = if is_packed || self.is_column_major { self.len() } else { elements };
        let held = if self.is_column_major || matches!(self.place, Place::Record { .. }) { whole } else { elements };
        let checked = check_size(&[whole], 0).and_then(|()| check_size(&[held], self.scalar.bytes()));
        checked.map_err(|error| error.in_file(self.path.display()))
    }

    pub fn read(&self) -> Result<Tensor> {
        self.check_size(self.len())?;
        self.read_whole().map_err(|cause| unreadable(&self.path, &cause))
    }

    /// A run of elements in row-major order, as a tensor of rank 1.
    pub fn read_part(&self, elements: Range<usize>) -> Result<Tensor> {
        /// Unpacking a smaller array again for each part is cheaper than a file for it.
        const SMALL_BYTES: usize = 1 << 18;
        self.check_size(elements.len())?;
        let offset = match self.place {
            Place::Plain(offset) => Some(offset),
            Place::Member { header, stored_at, .. } => stored_at.map(|start| start + header),
            Place::Record { .. } => None,
        };
        let read_at = |path: &Path, offset: u64| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(offset + (elements.start * self.scalar.bytes()) as u64))?;
            self.decode(file, elements.len())
        };
        let part = match offset.filter(|_| !self.is_column_major) {
            _ if elements.len() == self.len() => self.read_whole().map(|whole| whole.reshaped(&[self.len()])),
            Some(offset) => read_at(&self.path, offset),
            None if self.len() * self.scalar.bytes() <= SMALL_BYTES => {
                self.read_whole().map(|whole| whole.strided(&[elements.len()], &[1], elements.start))
            }
            None => self.unpacked().and_then(|path| read_at(&path, 0)),
        };
        part.map_err(|cause| unreadable(&self.path, &cause))
    }

    fn read_whole(&self) -> io::Result<Tensor> {
        let flat = self.with_data(|data| self.decode(data, self.len()))?;
        Ok(self.in_row_major_order(flat))
    }

    fn in_row_major_order(&self, flat: Tensor) -> Tensor {
        if !self.is_column_major {
            return flat.reshaped(&self.shape);
        }
        let reversed: Vec<_> = self.shape.iter().rev().copied().collect();
        flat.reshaped(&reversed).transposed(&(0..reversed.len()).rev().collect::<Vec<_>>())
    }

    fn with_data<T>(&self, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        let mut file = File::open(&self.path)?;
        match self.place {
            Place::Plain(offset) => file.seek(SeekFrom::Start(offset)).and_then(|_| read(&mut file)),
            Place::Record { offset, index } => {
                file.seek(SeekFrom::Start(offset))?;
                let (_, data) =
                    tfrecord::read_record(&mut file)?.0.into_iter().nth(index).ok_or(io::ErrorKind::UnexpectedEof)?;
                read(&mut data.to_tensor().data())
            }
            Place::Member { index, header, .. } => {
                let mut archive = zip::ZipArchive::new(io::BufReader::new(file))?;
                let mut member = archive.by_index(index)?;
                io::copy(&mut (&mut member).take(header), &mut io::sink())?;
                let result = read(&mut member)?;
                // The checksum is verified at the member's end.
                io::copy(&mut member, &mut io::sink()).map(|_| result)
            }
        }
    }

    fn decode(&self, mut data: impl Read, count: usize) -> io::Result<Tensor> {
        let mut tensor = Tensor::zeros(self.scalar, &[count]);
        let bytes = tensor.data_mut::<u8>();
        data.read_exact(bytes)?;
        if self.is_big_endian {
            let parts = if matches!(self.scalar, Scalar::Complex(_)) { 2 } else { 1 };
            bytes.chunks_mut(self.scalar.bytes() / parts).for_each(<[u8]>::reverse);
        }
        if self.scalar == Scalar::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// A temporary file with the data in row-major order, and in its own byte order.
    fn unpacked(&self) -> io::Result<Arc<TempPath>> {
        let mut slot = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(path) = &*slot {
            return Ok(path.clone());
        }
        let mut file = NamedTempFile::new()?;
        let unpack = || {
            self.with_data(|data| {
                if !self.is_column_major {
                    return io::copy(data, &mut file).map(drop);
                }
                let mut flat = Tensor::zeros(self.scalar, &[self.len()]);
                data.read_exact(flat.data_mut())?;
                file.write_all(self.in_row_major_order(flat).data())
            })
        };
        // In the caller's pool, a thread that waits for the transpose could take up another
        // sample of this array, and block on the lock that it holds itself.
        let own_pool =
            || rayon::ThreadPoolBuilder::new().num_threads(1).build().map_err(io::Error::other)?.install(unpack);
        std::thread::scope(|scope| scope.spawn(own_pool).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(slot.insert(Arc::new(file.into_temp_path())).clone())
    }
}
