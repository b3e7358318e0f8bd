//! A folder to work in, the binary, and arrays to feed it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use npyz::WriterBuilder;

pub const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits/model.mlir");

/// Where `calib.npy`, `eval.npy` and `labels.npy` of the digits example are.
pub const DIGITS_DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/calibration/digits");

pub struct Folder(tempfile::TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the digits example as `model.mlir`, `calib.npy`, `eval.npy` and `labels.npy`.
    pub fn with_digits() -> Self {
        let folder = Self::new();
        fs::copy(DIGITS, folder.path("model.mlir")).unwrap();
        for name in ["calib.npy", "eval.npy", "labels.npy"] {
            fs::copy(Path::new(DIGITS_DATA).join(name), folder.path(name)).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn file_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn write_npy<T: npyz::AutoSerialize>(&self, name: &str, shape: &[u64], values: &[T]) {
        let mut bytes = Vec::new();
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(shape).writer(&mut bytes).begin_nd().unwrap();
        for value in values {
            writer.push(value).unwrap();
        }
        writer.finish().unwrap();
        self.write(name, bytes);
    }

    /// Of the files `KEY.npy` in the folder `arrays`.
    pub fn write_npz(&self, name: &str, arrays: &str, keys: &[&str]) {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for file in keys.iter().map(|key| format!("{key}.npy")) {
            archive.start_file(&file, zip::write::SimpleFileOptions::default()).unwrap();
            std::io::copy(&mut File::open(self.path(arrays).join(file)).unwrap(), &mut archive).unwrap();
        }
        self.write(name, archive.finish().unwrap().into_inner());
    }

    /// One array of an .npz file that `run` wrote.
    pub fn read_result(&self, name: &str, key: &str) -> Vec<f32> {
        let mut archive = zip::ZipArchive::new(File::open(self.path(name)).unwrap()).unwrap();
        npyz::NpyFile::new(archive.by_name(&format!("{key}.npy")).unwrap()).unwrap().into_vec().unwrap()
    }

    /// The first result of `model` on `inputs`.
    #[track_caller]
    pub fn result_of(&self, model: &str, inputs: &str) -> Vec<f32> {
        self.quantize(&format!("run {model} --inputs {inputs} -o result.npz")).succeeds();
        self.read_result("result.npz", "out0")
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quantize"));
        // Whatever runtimes the machine has must not change a test.
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env("QUANTIZE_VERIFY", "never");
        command
    }

    pub fn quantize(&self, arguments: &str) -> Outcome {
        self.pipe(arguments, "")
    }

    pub fn pipe(&self, arguments: &str, stdin: &str) -> Outcome {
        let mut command = self.command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that fails early does not read its input.
        _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    /// After the shell's `setup`, such as a `ulimit`.
    pub fn in_shell(&self, setup: &str, arguments: &str) -> Outcome {
        let script = format!("{setup}; exec \"$0\" {arguments}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_quantize")]).current_dir(self.0.path()).output().unwrap().into()
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits_with(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits_with(0)
    }

    /// Exit status 1, and a message that holds each of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) -> Self {
        self.exits_with(1).says(parts)
    }

    /// Each of `parts` is on stdout or on stderr.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            let is_said = self.stdout.contains(part) || self.stderr.contains(part);
            assert!(is_said, "expected `{part}` in:\n{}\n{}", self.stdout, self.stderr);
        }
        self
    }
}

/// Roughly normal numbers, the same for the same seed.
pub fn noise(seed: u64, count: usize) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut uniform = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..count).map(|_| uniform() + uniform() + uniform()).collect()
}

/// An `f32` constant of `shape`, which is written as in `2x3`.
pub fn constant(shape: &str, values: &[f32]) -> String {
    let hex: String = values.iter().flat_map(|value| value.to_le_bytes()).map(|byte| format!("{byte:02X}")).collect();
    format!("stablehlo.constant dense<\"0x{hex}\"> : tensor<{shape}xf32>")
}

pub fn sqnr_db(exact: &[f32], approximate: &[f32]) -> f64 {
    assert_eq!(exact.len(), approximate.len());
    let signal: f64 = exact.iter().map(|&value| f64::from(value).powi(2)).sum();
    let noise: f64 = exact.iter().zip(approximate).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    10.0 * (signal / noise).log10()
}

/// The shared folder, which the ignored tests need.
pub fn shared() -> PathBuf {
    std::env::var_os("QUANTIZE_SHARED").expect("QUANTIZE_SHARED names the shared folder").into()
}

/// Each array of an .npz file, by key: its shape, whether it holds floats, and its numbers.
pub fn read_npz(path: &Path) -> Vec<(String, Vec<u64>, bool, Vec<f32>)> {
    fn numbers<T: npyz::Deserialize>(array: npyz::NpyFile<impl std::io::Read>, widen: fn(T) -> f32) -> Vec<f32> {
        array.into_vec().unwrap().into_iter().map(widen).collect()
    }
    let mut archive = zip::ZipArchive::new(File::open(path).unwrap()).unwrap();
    let count = archive.len();
    let read = |index| {
        let member = archive.by_index(index).unwrap();
        let key = member.name().unwrap().replace(".npy", "");
        let array = npyz::NpyFile::new(member).unwrap();
        let (shape, dtype) = (array.shape().to_vec(), array.dtype().descr());
        let values = match &dtype[2..4] {
            "f2" => numbers(array, half::f16::to_f32),
            "i4" => numbers(array, |value: i32| value as f32),
            "i8" => numbers(array, |value: i64| value as f32),
            _ => numbers(array, |value: f32| value),
        };
        (key, shape, dtype.contains('f'), values)
    };
    let mut arrays: Vec<_> = (0..count).map(read).collect();
    arrays.sort_by(|a, b| a.0.cmp(&b.0));
    arrays
}

/// The least SQNR among the arrays of two .npz files, or among their float arrays alone.
#[track_caller]
pub fn least_sqnr_db(exact: &Path, approximate: &Path, floats_only: bool) -> f64 {
    let (exact, approximate) = (read_npz(exact), read_npz(approximate));
    assert!(exact.iter().map(|array| (&array.0, &array.1)).eq(approximate.iter().map(|array| (&array.0, &array.1))));
    let pairs = exact.iter().zip(&approximate).filter(|(array, _)| array.2 || !floats_only);
    pairs
        .map(|(a, b)| if a.3 == b.3 { f64::INFINITY } else { sqnr_db(&a.3, &b.3) })
        .inspect(|db| assert!(!db.is_nan()))
        .fold(f64::INFINITY, f64::min)
}
