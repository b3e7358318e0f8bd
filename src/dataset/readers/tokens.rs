//! Samples from text, through a Hugging Face tokenizer.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tokenizers::{EncodeInput, PaddingDirection, PostProcessor, Tokenizer, TruncationParams};

use super::corpus::{Corpus, SENTENCE_KEYS};
use super::{Reader, Source};
use crate::dataset::binding::{position_of, requested};
use crate::dataset::files::extension_of;
use crate::dataset::labels::Labels;
use crate::dataset::options::TextLayout;
use crate::dataset::{Input, Sample, SampleOptions, convert, read_text};
use crate::error::{Error, Result, bail, error};
use crate::ir::{Scalar, Tensor};
use crate::wording::list;

/// The lengths for a model that takes any.
const FREE_WINDOW: usize = 128;
const LONGEST_FREE_LINE: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Ids,
    Mask,
    Types,
    Positions,
}

const ROLES: [Role; 4] = [Role::Ids, Role::Mask, Role::Types, Role::Positions];
const ROLE_KEYS: [&str; 4] = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];

struct Tokens {
    tokenizer: Tokenizer,
    inputs: Vec<(Input, Role)>,
    length: Option<usize>,
    pad_id: u32,
    pads_left: bool,
    corpora: Vec<Corpus>,
    items: Vec<Item>,
}

enum Item {
    Line {
        corpus: usize,
        row: usize,
    },
    /// With the token that follows the window, for its last label.
    Window {
        name: String,
        ids: Vec<u32>,
    },
}

pub fn open(
    files: &[PathBuf],
    tokenizer: &Path,
    inputs: &[Input],
    options: &SampleOptions,
    notes: &mut Vec<String>,
) -> Result<Source> {
    let (columns, bindings): (Vec<_>, Vec<_>) = options.bindings.iter().cloned().partition(|(argument, _)| {
        SENTENCE_KEYS.contains(&argument.as_str()) && !inputs.iter().any(|input| input.is_called(argument))
    });
    let columns: Vec<_> =
        SENTENCE_KEYS.iter().filter_map(|key| Some(columns.iter().find(|(name, _)| name == key)?.1.as_str())).collect();
    let (batch, length) = match inputs.first().map(Input::dims) {
        Some(dims @ (&[length] | &[_, length]))
            if length != Some(0) && inputs.iter().all(|input| input.dims() == dims) =>
        {
            (dims[..dims.len() - 1].first().copied().flatten().unwrap_or(1), length)
        }
        _ => bail!(
            "text fills inputs of one shape, batch by length, but the model takes {}",
            list(inputs.iter().map(|input| &input.ty))
        ),
    };
    let mut reader = Tokens::new(tokenizer, inputs, &bindings, length)?;
    let takes_mask = reader.inputs.iter().any(|(_, role)| *role == Role::Mask);
    let is_plain = files.iter().all(|file| extension_of(file) == "txt");
    let in_windows = options.text_layout.map_or(is_plain && !takes_mask, |layout| layout == TextLayout::Windows);
    if !in_windows {
        reader.truncate_lines()?;
    }
    let mut counted = Vec::new();
    for file in files {
        let before = reader.items.len();
        if in_windows && is_plain {
            reader.add_windows(file, &read_text(file)?)?;
        } else {
            let corpus = Corpus::read(file, &columns).map_err(|error| error.in_file(file.display()))?;
            notes.extend(corpus.table.skipped_note());
            if in_windows {
                let cells = corpus
                    .table
                    .rows
                    .iter()
                    .flat_map(|row| corpus.columns.iter().map(|&column| &row.cells[column][..]));
                reader.add_windows(file, &cells.collect::<Vec<_>>().join("\n"))?;
            } else {
                reader
                    .items
                    .extend((0..corpus.table.rows.len()).map(|row| Item::Line { corpus: reader.corpora.len(), row }));
                reader.corpora.push(corpus);
            }
        }
        counted.push((file.clone(), reader.items.len() - before));
    }
    if in_windows && reader.items.is_empty() {
        return Err(error!("the text is shorter than one window of {} tokens", length.unwrap_or(FREE_WINDOW))
            .help("give more text, or pad each line with --text-layout lines"));
    }
    Ok(Source::batched(reader, counted, batch))
}

/// By `--input`, by name, or else by what the model does with each input.
fn roles_of(inputs: &[Input], bindings: &[(String, String)], vocabulary: usize) -> Result<Vec<Role>> {
    let mut roles = Vec::new();
    for (input, key) in inputs.iter().zip(requested(inputs, bindings)?) {
        let named =
            |words: &[&str]| input.names.iter().any(|name| words.iter().any(|word| name.to_lowercase().contains(word)));
        roles.push(match (key, input.table_rows) {
            (Some(key), _) => Some(ROLES[position_of(key, &ROLE_KEYS)?]),
            _ if inputs.len() == 1 => Some(Role::Ids),
            _ if named(&["mask"]) => Some(Role::Mask),
            _ if named(&["type", "segment"]) => Some(Role::Types),
            _ if named(&["position"]) => Some(Role::Positions),
            _ if named(&["ids", "token"]) => Some(Role::Ids),
            (_, Some(rows)) if rows >= vocabulary => Some(Role::Ids),
            (_, Some(..=2)) => Some(Role::Types),
            (_, Some(_)) => None,
            (_, None) => Some(Role::Mask),
        });
    }
    let count = |role| roles.iter().filter(|&&found| found == Some(role)).count();
    if roles.contains(&None) || count(Role::Ids) == 0 || ROLES.into_iter().any(|role| count(role) > 1) {
        let flags: Vec<_> =
            inputs.iter().zip(ROLE_KEYS).map(|(input, key)| format!("--input {}={key}", input.names[0])).collect();
        return Err(error!("cannot tell which tokenizer output feeds which of {}", list(inputs))
            .note(format!("the tokenizer gives {}", list(ROLE_KEYS)))
            .help(format!("bind them by name, for instance with {}", flags.join(" "))));
    }
    Ok(roles.into_iter().flatten().collect())
}

fn tokenizer_error(cause: tokenizers::Error) -> Error {
    error!("the tokenizer failed: {cause}")
}

impl Tokens {
    fn new(path: &Path, inputs: &[Input], bindings: &[(String, String)], length: Option<usize>) -> Result<Self> {
        let path = &if path.is_dir() { path.join("tokenizer.json") } else { path.to_owned() };
        let mut tokenizer = Tokenizer::from_bytes(read_text(path)?).map_err(|cause| {
            error!("this is not a tokenizer.json: {cause}")
                .in_file(path.display())
                .help("`tokenizer.save_pretrained(folder)` writes one")
        })?;
        let padding = tokenizer.get_padding().cloned();
        tokenizer.with_padding(None).with_truncation(None).map_err(tokenizer_error)?;
        let usual_pad = ["[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>"]
            .iter()
            .find_map(|token| tokenizer.token_to_id(token));
        let roles = roles_of(inputs, bindings, tokenizer.get_vocab_size(false))?;
        Ok(Self {
            inputs: inputs.iter().cloned().zip(roles).collect(),
            length,
            pad_id: padding.as_ref().map(|padding| padding.pad_id).or(usual_pad).unwrap_or(0),
            pads_left: padding.is_some_and(|padding| matches!(padding.direction, PaddingDirection::Left)),
            tokenizer,
            corpora: Vec::new(),
            items: Vec::new(),
        })
    }

    fn truncate_lines(&mut self) -> Result<()> {
        let max_length = self.length.unwrap_or(LONGEST_FREE_LINE);
        let special = self.tokenizer.get_post_processor().map_or(0, |processor| processor.added_tokens(true));
        if max_length <= special {
            bail!("the model takes {max_length} tokens, which leaves no room beside the tokenizer's special ones");
        }
        self.tokenizer
            .with_truncation(Some(TruncationParams { max_length, ..TruncationParams::default() }))
            .map_err(tokenizer_error)?;
        Ok(())
    }

    fn add_windows(&mut self, file: &Path, mut text: &str) -> Result<()> {
        /// The tokenizer takes a hundred bytes for each token, so long text goes in pieces.
        const PIECE: usize = 1 << 20;
        let mut pieces = Vec::new();
        while !text.is_empty() {
            let start = text.ceil_char_boundary(PIECE);
            let (piece, rest) = text.split_at(text[start..].find('\n').map_or(text.len(), |end| start + end + 1));
            pieces.push(piece);
            text = rest;
        }
        let encode =
            |(index, piece): (usize, &str)| Ok(self.tokenizer.encode_fast(piece, index == 0)?.get_ids().to_vec());
        let ids = pieces
            .into_par_iter()
            .enumerate()
            .map(encode)
            .collect::<tokenizers::Result<Vec<_>>>()
            .map_err(tokenizer_error)?
            .concat();
        let length = self.length.unwrap_or(FREE_WINDOW);
        let window = |(index, ids): (usize, &[u32])| Item::Window {
            name: format!("{}[{index}]", file.display()),
            ids: ids.to_vec(),
        };
        self.items.extend(ids.windows(length + 1).step_by(length).enumerate().map(window));
        Ok(())
    }

    /// An item's name, and the id and type of each of its tokens.
    fn encode(&self, item: &Item) -> Result<(String, Vec<(u32, u32)>)> {
        match item {
            Item::Window { name, ids } => Ok((name.clone(), ids[..ids.len() - 1].iter().map(|&id| (id, 0)).collect())),
            &Item::Line { corpus, row } => {
                let Corpus { table, columns } = &self.corpora[corpus];
                let row = &table.rows[row];
                let text: EncodeInput = match columns[..] {
                    [first, second] => (&row.cells[first][..], &row.cells[second][..]).into(),
                    _ => row.cells[columns[0]][..].into(),
                };
                let encoding = self
                    .tokenizer
                    .encode_fast(text, true)
                    .map_err(|cause| table.error(row, tokenizer_error(cause).message()))?;
                let tokens = encoding.get_ids().iter().copied().zip(encoding.get_type_ids().iter().copied());
                Ok((format!("{}:{}", table.path.display(), row.line), tokens.collect()))
            }
        }
    }
}

impl Reader for Tokens {
    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let rows = self.items[items].iter().map(|item| self.encode(item)).collect::<Result<Vec<_>>>()?;
        let name = rows[0].0.clone();
        let length = self.length.or(rows.iter().map(|(_, tokens)| tokens.len().max(1)).max()).unwrap_or(1);
        let tensor = |(input, role): &(Input, Role)| {
            let mut values = Vec::new();
            for (_, tokens) in &rows {
                let first = if self.pads_left { length.saturating_sub(tokens.len()) } else { 0 };
                values.extend((0..length).map(|at| {
                    match (role, at.checked_sub(first).and_then(|at| tokens.get(at))) {
                        (Role::Ids, token) => i64::from(token.map_or(self.pad_id, |token| token.0)),
                        (Role::Mask, token) => i64::from(token.is_some()),
                        (Role::Types, token) => i64::from(token.map_or(0, |token| token.1)),
                        (Role::Positions, _) => at.saturating_sub(first) as i64,
                    }
                }));
            }
            if let Some((table, id)) =
                input.table_rows.zip(values.iter().max()).filter(|&(table, &id)| id >= table as i64)
            {
                return Err(error!(
                    "the tokenizer gives {id} for input {input}, but the model's table has {table} rows"
                )
                .help("use the tokenizer that the model was trained with"));
            }
            let shape = &[rows.len(), length][2 - input.dims().len()..];
            match input.scalar()? {
                scalar @ Scalar::Float(_) => {
                    Ok(Tensor::from_numbers(scalar, shape, values.iter().map(|&value| value as f64)))
                }
                scalar => convert(Tensor::new(shape, values), scalar),
            }
        };
        let inputs = self.inputs.iter().map(tensor).collect::<Result<_>>().map_err(|error| error.in_file(&name))?;
        Ok(Sample { name, inputs })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        if !self.corpora.is_empty() {
            return Labels::from_columns(
                self.corpora.iter().map(|corpus| (&corpus.table, corpus.table.label_column())),
                name,
            );
        }
        let next_tokens =
            self.items.iter().flat_map(|item| if let Item::Window { ids, .. } = item { &ids[1..] } else { &[] });
        Ok(name.is_none().then(|| Labels::new(next_tokens.map(|&id| id.into()).collect(), self.items.len())))
    }
}
