//! Decodes WAV and FLAC files.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use claxon::FlacReader;
use hound::{SampleFormat, WavReader};

use crate::error::{Error, Result, error};

pub struct SoundFormat {
    /// Frames in a second.
    pub rate: u32,
    pub channels: usize,
    pub frames: usize,
}

enum Decoder {
    Wav(WavReader<BufReader<File>>),
    Flac(Box<FlacReader<File>>),
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!("cannot read the sound: {cause}").help("save it again, as a FLAC file or a WAV file of PCM or 32-bit floats")
}

impl Decoder {
    fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path).map_err(unreadable)?;
        let mut magic = [0; 4];
        file.read_exact(&mut magic).and_then(|()| file.rewind()).map_err(unreadable)?;
        if &magic == b"fLaC" {
            return Ok(Self::Flac(FlacReader::new(file).map_err(unreadable)?.into()));
        }
        WavReader::new(BufReader::new(file)).map(Self::Wav).map_err(unreadable)
    }
}

pub fn format_of(path: &Path) -> Result<SoundFormat> {
    match Decoder::open(path)? {
        Decoder::Wav(wav) => {
            let spec = wav.spec();
            Ok(SoundFormat { rate: spec.sample_rate, channels: spec.channels.into(), frames: wav.duration() as usize })
        }
        Decoder::Flac(flac) => {
            let info = flac.streaminfo();
            let channels = info.channels as usize;
            // An encoder that writes to a pipe cannot go back to fill in the length.
            let frames = match info.samples {
                Some(frames) => frames as usize,
                None => decode(path)?.len() / channels,
            };
            Ok(SoundFormat { rate: info.sample_rate, channels, frames })
        }
    }
}

/// The values from -1 to 1, frame by frame, as torchaudio and soundfile give them.
pub fn decode(path: &Path) -> Result<Vec<f32>> {
    match Decoder::open(path)? {
        Decoder::Wav(wav) if wav.spec().sample_format == SampleFormat::Float => {
            wav.into_samples().collect::<Result<_, _>>().map_err(unreadable)
        }
        Decoder::Wav(wav) => {
            let bits = wav.spec().bits_per_sample;
            scaled(wav.into_samples(), bits.into())
        }
        Decoder::Flac(mut flac) => {
            let bits = flac.streaminfo().bits_per_sample;
            scaled(flac.samples(), bits)
        }
    }
}

fn scaled<E: std::fmt::Display>(codes: impl Iterator<Item = Result<i32, E>>, bits: u32) -> Result<Vec<f32>> {
    let full_scale = 2_f32.powi(bits as i32 - 1);
    codes.map(|code| Ok(code.map_err(unreadable)? as f32 / full_scale)).collect()
}
