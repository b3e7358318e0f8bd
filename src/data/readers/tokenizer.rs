//! A Hugging Face tokenizer, set up for a model's length. The `tokenizers` crate cuts and pads.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tokenizers::{
    EncodeInput, Encoding, PaddingParams, PaddingStrategy, PostProcessor, PostProcessorWrapper, Token,
    TruncationParams, pad_encodings,
};

use crate::data::read_text;
use crate::error::{Error, Result, bail, error};
use crate::options::InputFile;

/// Where neither the model nor the file limits a line.
const LONGEST_FREE_LINE: usize = 512;

/// Most files set no padding. Transformers then pads with the token of one of these names.
const USUAL_PAD_TOKENS: [&str; 5] = ["[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>"];

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The file's own, until [`Self::truncate_lines`] puts it to use.
    truncation: Option<TruncationParams>,
    padding: PaddingParams,
    /// The special tokens before and after a single text.
    frame: [Vec<u32>; 2],
}

/// `path` is the file, or its folder.
pub fn tokenizer_file(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("tokenizer.json") } else { path.to_owned() }
}

fn failed(cause: tokenizers::Error) -> Error {
    error!("the tokenizer failed: {cause}")
}

impl Tokenizer {
    /// `length` is the model's, if that is fixed.
    pub fn open(given: &InputFile, length: Option<usize>) -> Result<Self> {
        let file = given.on_disk().map_or_else(|| given.clone(), |path| tokenizer_file(path).into());
        let text = read_text(&file)?;
        let mut inner =
            tokenizers::Tokenizer::from_bytes(&text).map_err(|cause| refusal(&text, &cause).in_file(&file))?;

        let truncation = inner.get_truncation().cloned();
        let mut padding = inner.get_padding().cloned().unwrap_or_else(|| PaddingParams {
            pad_id: USUAL_PAD_TOKENS.iter().find_map(|token| inner.token_to_id(token)).unwrap_or(0),
            ..PaddingParams::default()
        });
        if let Some(length) = length {
            padding.strategy = PaddingStrategy::Fixed(length);
            padding.pad_to_multiple_of = None;
        }
        inner.with_padding(None).with_truncation(None).map_err(failed)?;
        Ok(Self { frame: frame_of(&inner)?, inner, truncation, padding })
    }

    pub fn vocabulary(&self) -> usize {
        self.inner.get_vocab_size(false)
    }

    /// Cuts lines as the file says, and at the latest at the model's `length`.
    pub fn truncate_lines(&mut self, length: Option<usize>, has_pairs: bool) -> Result<()> {
        let limits = [length, self.truncation.as_ref().map(|truncation_params| truncation_params.max_length)];
        let max_length = limits.into_iter().flatten().min().unwrap_or(LONGEST_FREE_LINE);
        let special = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(has_pairs));
        if max_length <= special.max(self.frame.concat().len()) {
            bail!("a line may have {max_length} tokens, which leaves no room beside the tokenizer's special ones");
        }
        // A stride only shapes the overflow, which we drop.
        let truncation = TruncationParams { max_length, stride: 0, ..self.truncation.clone().unwrap_or_default() };
        self.inner.with_truncation(Some(truncation)).map_err(failed)?;
        Ok(())
    }

    pub fn encode_line(&self, text: EncodeInput) -> Result<Encoding> {
        let mut encoding = self.inner.encode(text, true).map_err(failed)?;
        encoding.take_overflowing();
        Ok(encoding)
    }

    /// The special tokens that a text starts with.
    pub fn opening(&self) -> &[u32] {
        &self.frame[0]
    }

    /// The ids of a text of any length.
    pub fn encode_running_text(&self, text: &str) -> Result<Vec<u32>> {
        Ok([&self.frame[0][..], &self.encode_bare(text)?, &self.frame[1]].concat())
    }

    /// The same without the special tokens around it.
    pub fn encode_bare(&self, mut text: &str) -> Result<Vec<u32>> {
        /// The tokenizer takes a hundred bytes for each token, so long text goes in pieces of whole lines.
        const PIECE: usize = 1 << 20;
        let mut pieces = Vec::new();
        while !text.is_empty() {
            let start = text.ceil_char_boundary(PIECE);
            let (piece, rest) = text.split_at(text[start..].find('\n').map_or(text.len(), |end| start + end + 1));
            pieces.push(piece);
            text = rest;
        }
        let encode = |piece: &str| Ok(self.inner.encode_fast(piece, false).map_err(failed)?.get_ids().to_vec());
        Ok(pieces.into_par_iter().map(encode).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Brings the rows of a batch to one length, of at least one token.
    pub fn pad(&self, rows: &mut [Encoding]) -> Result<()> {
        pad_encodings(rows, &self.padding).map_err(failed)?;
        // A fixed length in the file leaves longer rows as they are.
        let longest = rows.iter().map(Encoding::len).max().unwrap_or(0).max(1);
        let to_longest = PaddingParams {
            strategy: PaddingStrategy::Fixed(longest),
            pad_to_multiple_of: None,
            ..self.padding.clone()
        };
        pad_encodings(rows, &to_longest).map_err(failed)
    }

    /// The position ids of a padded row, as Transformers makes them.
    pub fn positions(&self, row: &Encoding) -> Vec<u32> {
        let mask = row.get_attention_mask();
        let start = mask.iter().position(|&is_token| is_token == 1).unwrap_or(0);
        let from_zero = (0..mask.len()).map(|index| index.saturating_sub(start) as u32);
        if !self.is_roberta() {
            return from_zero.collect();
        }
        let pad_id = self.padding.pad_id;
        from_zero.zip(mask).map(|(position, &is_token)| pad_id + is_token * (position + 1)).collect()
    }

    /// RoBERTa and its kin count positions from the pad id plus one, and give padding the pad id.
    fn is_roberta(&self) -> bool {
        let (pad_id, [before, after]) = (self.padding.pad_id, &self.frame);
        let has_fairseq_ids = (&before[..], pad_id, &after[..]) == (&[0], 1, &[2]);
        let has_its_processor = matches!(self.inner.get_post_processor(), Some(PostProcessorWrapper::Roberta(_)));
        // CLIP borrows the processor, but pads with its end token and counts from zero.
        has_fairseq_ids || has_its_processor && !after.contains(&pad_id)
    }
}

/// An encoding of tokens that are known only by their ids.
pub fn encoding_of(ids: &[u32]) -> Encoding {
    Encoding::from_tokens(ids.iter().map(|&id| Token::new(id, String::new(), (0, 0))).collect(), 0)
}

fn frame_of(tokenizer: &tokenizers::Tokenizer) -> Result<[Vec<u32>; 2]> {
    const TEXT: u32 = u32::MAX;
    let framed = tokenizer.post_process(encoding_of(&[TEXT]), None, true).map_err(failed)?;
    let mut sides = framed.get_ids().split(|&id| id == TEXT);
    Ok([sides.next(), sides.next()].map(|side| side.unwrap_or_default().to_vec()))
}

fn refusal(text: &str, cause: &tokenizers::Error) -> Error {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: String,
    }
    match serde_json::from_str(text) {
        Ok(Versioned { version }) if version != "1.0" => error!(
            "this tokenizer.json has version {version}, which is too new: this release reads version 1.0"
        )
        .help("tokenize the text in Python and pass the ids as .npz files, or take the file of an earlier release"),
        _ => error!("this is not a tokenizer.json: {cause}").help("`tokenizer.save_pretrained(folder)` writes one"),
    }
}
