//! Samples from WAV and FLAC files, for a model that takes a waveform.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::sound::{self, SoundFormat};
use super::{Reader, Source};
use crate::data::labels::Labels;
use crate::data::{Sample, SampleKind};
use crate::error::{Result, bail, error};
use crate::ir::{Dim, Scalar, Tensor};
use crate::model::Input;
use crate::wording::{count, list};

/// An axis with more entries holds the bands of a spectrogram, not the channels of a sound.
const MOST_CHANNELS: usize = 8;

/// How the model takes a waveform.
struct Layout {
    /// `None` without a batch axis.
    batch: Option<Dim>,
    channels: Channels,
    frames: Dim,
    scalar: Scalar,
}

#[derive(Clone, Copy)]
enum Channels {
    NoAxis,
    First(usize),
    Last(usize),
}

struct Recording {
    path: PathBuf,
    format: SoundFormat,
    clips: usize,
}

/// The part of a recording that fills one row of the model's batch.
struct Clip {
    recording: usize,
    frames: Range<usize>,
}

struct Waveforms {
    folder: PathBuf,
    layout: Layout,
    recordings: Vec<Recording>,
    clips: Vec<Clip>,
    /// The recording that was decoded last, and its values. A long one is asked for once for each of its clips.
    decoded: Mutex<Option<(usize, Arc<Vec<f32>>)>>,
}

pub fn open(folder: &Path, files: Vec<PathBuf>, inputs: &[Input], notes: &mut Vec<String>) -> Result<Source> {
    let layout = Layout::of(inputs)?;
    let (mut recordings, mut clips) = (Vec::<Recording>::new(), Vec::new());
    for path in files {
        let format = sound::format_of(&path).and_then(|format| layout.check(format, recordings.first()));
        let format = format.map_err(|error| error.in_file(path.display()))?;
        let length = layout.frames.unwrap_or(format.frames).min(format.frames);
        let full_clips = format.frames.checked_div(length).unwrap_or(0);
        for clip in 0..full_clips {
            clips.push(Clip { recording: recordings.len(), frames: clip * length..(clip + 1) * length });
        }
        recordings.push(Recording { path, format, clips: full_clips });
    }
    let batch = layout.batch.flatten().unwrap_or(1);
    let files = recordings.iter().map(|recording| (recording.path.clone(), recording.clips)).collect();
    let reader = Waveforms { folder: folder.to_owned(), layout, recordings, clips, decoded: Mutex::default() };
    notes.extend(reader.notes());
    Ok(Source::batched(reader, files, batch))
}

impl Layout {
    fn of(inputs: &[Input]) -> Result<Self> {
        const ADVICE: &str = "compute what the model takes in Python, and save it as .npz files";
        let [input] = inputs else {
            return Err(error!("sounds fill one input, but the model has {}", inputs.len()).help(ADVICE));
        };
        let is_time = |axis: Dim| axis.is_none_or(|frames| frames > MOST_CHANNELS);
        let (batch, channels, frames) = match *input.dims() {
            [frames] if is_time(frames) => (None, Channels::NoAxis, frames),
            [batch, frames] if is_time(frames) => (Some(batch), Channels::NoAxis, frames),
            [frames, Some(channels @ 1..=MOST_CHANNELS)] if is_time(frames) => (None, Channels::Last(channels), frames),
            [batch, Some(channels @ 1..=MOST_CHANNELS), frames] if is_time(frames) => {
                (Some(batch), Channels::First(channels), frames)
            }
            [batch, frames, Some(channels @ 1..=MOST_CHANNELS)] if is_time(frames) => {
                (Some(batch), Channels::Last(channels), frames)
            }
            _ => return Err(error!("input {input} is {}, which is not a waveform", input.ty).help(ADVICE)),
        };
        let scalar = input.scalar()?;
        if !scalar.is_float() && scalar != Scalar::int(16) {
            return Err(error!("input {input} is {}, and a waveform is of floats or of i16", input.ty).help(ADVICE));
        }
        Ok(Self { batch, channels, frames, scalar })
    }

    fn channel_count(&self) -> usize {
        match self.channels {
            Channels::NoAxis => 1,
            Channels::First(channels) | Channels::Last(channels) => channels,
        }
    }

    /// A module does not record its sample rate, so the `first` recording stands for it.
    fn check(&self, format: SoundFormat, first: Option<&Recording>) -> Result<SoundFormat> {
        if let Some(first) = first.filter(|first| first.format.rate != format.rate) {
            let (other, other_rate) = (first.path.display(), first.format.rate);
            return Err(error!("this sound has {} Hz, but {other} has {other_rate} Hz", format.rate)
                .help("resample all files to the rate that the model was trained with"));
        }
        let wanted = self.channel_count();
        if format.channels != wanted && format.channels != 1 && wanted != 1 {
            bail!("this sound has {} channels, but the model takes {wanted}", format.channels);
        }
        Ok(format)
    }

    /// `values` are those of `rows` clips, with their channels last.
    fn tensor(&self, mut values: Vec<f32>, rows: usize) -> Tensor {
        if !self.scalar.is_float() {
            for value in &mut values {
                *value = (*value * 32_768.0).round().clamp(i16::MIN.into(), i16::MAX.into());
            }
        }
        let channels = self.channel_count();
        let frames = values.len() / (rows * channels);
        let tensor = Tensor::from_f32(self.scalar, &[rows, frames, channels], values);
        let tensor = match self.channels {
            Channels::NoAxis => tensor.reshaped(&[rows, frames]),
            Channels::First(_) => tensor.transposed(&[0, 2, 1]),
            Channels::Last(_) => tensor,
        };
        let shape = tensor.shape()[usize::from(self.batch.is_none())..].to_vec();
        tensor.reshaped(&shape)
    }
}

impl Waveforms {
    fn notes(&self) -> Vec<String> {
        let (folder, rate) = (self.folder.display(), self.recordings[0].format.rate);
        let mut notes = vec![format!("the sounds of {folder} reach the model at their own rate, {rate} Hz")];
        let empty: Vec<_> = self.recordings.iter().filter(|recording| recording.clips == 0).collect();
        if !empty.is_empty() {
            notes.push(format!("passed over as empty: {}", list(empty.iter().map(|empty| empty.path.display()))));
        }
        let Some(length) = self.layout.frames else { return notes };
        let short = self.clips.iter().filter(|clip| clip.frames.len() < length).count();
        if short > 0 {
            notes.push(format!("silence fills {} of {folder} up to {length} frames", count(short, "sound")));
        }
        let all: usize = self.recordings.iter().map(|recording| recording.format.frames).sum();
        let left_out = all - self.clips.iter().map(|clip| clip.frames.len()).sum::<usize>();
        if left_out > 0 {
            notes.push(format!("{left_out} of the {all} frames of {folder} fill no clip of {length} and are left out"));
        }
        notes
    }

    fn values_of(&self, recording: usize) -> Result<Arc<Vec<f32>>> {
        let last = || self.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, values)) = last().as_ref().filter(|(number, _)| *number == recording) {
            return Ok(values.clone());
        }
        let Recording { path, format, .. } = &self.recordings[recording];
        let values = Arc::new(sound::decode(path)?);
        if values.len() < format.frames * format.channels {
            bail!("cannot read the sound: the file is cut short");
        }
        *last() = Some((recording, values.clone()));
        Ok(values)
    }

    /// With the model's channels and length. Several channels become one by their mean, and one is repeated.
    fn load(&self, clip: &Clip) -> Result<Vec<f32>> {
        let (stored, wanted) = (self.recordings[clip.recording].format.channels, self.layout.channel_count());
        let recording = self.values_of(clip.recording)?;
        let mut values = Vec::new();
        for frame in recording[clip.frames.start * stored..clip.frames.end * stored].chunks(stored) {
            if stored == wanted {
                values.extend(frame);
            } else {
                values.extend(std::iter::repeat_n(frame.iter().sum::<f32>() / stored as f32, wanted));
            }
        }
        values.resize(self.layout.frames.unwrap_or(clip.frames.len()) * wanted, 0.0);
        Ok(values)
    }
}

impl Reader for Waveforms {
    fn kind(&self) -> SampleKind {
        SampleKind::Sounds
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let clips = &self.clips[items];
        let mut rows: Vec<Vec<f32>> = Vec::new();
        for clip in clips {
            let file = self.recordings[clip.recording].path.display();
            let row = self.load(clip).map_err(|error| error.in_file(&file))?;
            if rows.first().is_some_and(|first| first.len() != row.len()) {
                return Err(error!("the sounds of a batch differ in length")
                    .in_file(file)
                    .help("cut them to one length"));
            }
            rows.push(row);
        }
        let Clip { recording, frames } = &clips[0];
        let recording = &self.recordings[*recording];
        let mut name = recording.path.display().to_string();
        if recording.clips > 1 {
            name += &format!("[{}]", frames.start / frames.len());
        }
        Ok(Sample { name, inputs: vec![self.layout.tensor(rows.concat(), rows.len())] })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        if name.is_some() {
            return Ok(None);
        }
        let files = self.recordings.iter().map(|recording| (recording.path.as_path(), recording.clips));
        Labels::from_subfolders(&self.folder, files)
    }
}
