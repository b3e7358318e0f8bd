//! Samples from text: one row of tokens for each line, or the running text in windows.

use std::ops::Range;
use std::path::Path;

use tokenizers::{EncodeInput, Encoding};

use super::corpus::{Corpus, SENTENCE_KEYS};
use super::token_roles::{Role, roles_of};
use super::tokenizer::{Tokenizer, encoding_of};
use super::{Reader, Source};
use crate::data::files::extension_of;
use crate::data::labels::Labels;
use crate::data::table::Table;
use crate::data::{Sample, SampleKind, SampleOptions, convert, read_text};
use crate::error::{Result, bail, error};
use crate::flag::TEXT_LAYOUT_LINES;
use crate::ir::Tensor;
use crate::model::Input;
use crate::options::{InputFile, TextLayout};
use crate::wording::list;

/// The length of a window for a model that takes any.
const FREE_WINDOW: usize = 128;

struct Tokens {
    tokenizer: Tokenizer,
    inputs: Vec<(Input, Role)>,
    /// Empty if the items are windows.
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
    files: &[InputFile],
    tokenizer: &InputFile,
    inputs: &[Input],
    options: &SampleOptions,
    notes: &mut Vec<String>,
) -> Result<Source> {
    let (batch, length) = batch_and_length(inputs)?;
    let tokenizer = Tokenizer::open(tokenizer, length)?;

    // `--input` names the columns of text too.
    let names_column = |name: &str| SENTENCE_KEYS.contains(&name) && !inputs.iter().any(|input| input.is_called(name));
    let (chosen, bindings): (Vec<_>, Vec<_>) = options.bindings().into_iter().partition(|(name, _)| names_column(name));
    let column_of = |key: &str| chosen.iter().find(|(name, _)| name == key).map(|(_, column)| column.as_str());
    let columns: Vec<_> = SENTENCE_KEYS.into_iter().filter_map(column_of).collect();

    let roles = roles_of(inputs, &bindings, tokenizer.vocabulary())?;
    let is_plain = columns.is_empty() && files.iter().all(|file| extension_of(file.name()) == "txt");
    let usual_layout = if is_plain && !roles.contains(&Role::Mask) { TextLayout::Windows } else { TextLayout::Lines };
    let layout = options.reading.text_layout.unwrap_or(usual_layout);
    let window = length.unwrap_or(FREE_WINDOW);

    let inputs = inputs.iter().cloned().zip(roles).collect();
    let mut reader = Tokens { tokenizer, inputs, corpora: Vec::new(), items: Vec::new() };
    let mut counted = Vec::new();
    for file in files {
        let before = reader.items.len();
        let mut corpus = || Corpus::read(file, &columns, notes).map_err(|error| error.in_file(file));
        match layout {
            TextLayout::Windows if is_plain => reader.add_windows(file.name(), &read_text(file)?, window)?,
            TextLayout::Windows => reader.add_windows(file.name(), &corpus()?.running_text(), window)?,
            TextLayout::Lines => reader.add_lines(corpus()?),
        }
        counted.push((file.name().to_owned(), reader.items.len() - before));
    }

    if layout == TextLayout::Lines {
        let has_pairs = reader.corpora.iter().any(|corpus| corpus.columns.len() == 2);
        reader.tokenizer.truncate_lines(length, has_pairs)?;
    } else if reader.items.is_empty() {
        return Err(error!("the text is shorter than one window of {window} tokens")
            .help(format!("give more text, or pad each line with {TEXT_LAYOUT_LINES}")));
    }
    Ok(Source::batched(reader, counted, batch))
}

/// The rows of a batch, and the tokens of a row if their number is fixed.
fn batch_and_length(inputs: &[Input]) -> Result<(usize, Option<usize>)> {
    let dims = inputs.first().map(Input::dims).filter(|dims| inputs.iter().all(|input| input.dims() == *dims));
    match dims {
        Some(&[length]) if length != Some(0) => Ok((1, length)),
        Some(&[batch, length]) if length != Some(0) => Ok((batch.unwrap_or(1), length)),
        _ => {
            let types = list(inputs.iter().map(|input| &input.ty));
            bail!("text fills inputs of one shape, batch by length, but the model takes {types}")
        }
    }
}

impl Tokens {
    fn add_lines(&mut self, corpus: Corpus) {
        self.items.extend((0..corpus.table.rows.len()).map(|row| Item::Line { corpus: self.corpora.len(), row }));
        self.corpora.push(corpus);
    }

    fn add_windows(&mut self, file: &Path, text: &str, length: usize) -> Result<()> {
        let ids = self.tokenizer.encode_running_text(text)?;
        for (index, window) in ids.windows(length + 1).step_by(length).enumerate() {
            self.items.push(Item::Window { name: format!("{}[{index}]", file.display()), ids: window.to_vec() });
        }
        Ok(())
    }

    fn name_of(&self, item: &Item) -> String {
        match *item {
            Item::Window { ref name, .. } => name.clone(),
            Item::Line { corpus, row } => {
                let table = &self.corpora[corpus].table;
                format!("{}:{}", table.path.display(), table.rows[row].line)
            }
        }
    }

    fn encode(&self, item: &Item) -> Result<Encoding> {
        let (corpus, row) = match *item {
            Item::Window { ref ids, .. } => return Ok(encoding_of(&ids[..ids.len() - 1])),
            Item::Line { corpus, row } => (&self.corpora[corpus], row),
        };
        let row = &corpus.table.rows[row];
        let text: EncodeInput = match corpus.columns[..] {
            [first, second] => (row.cells[first].as_str(), row.cells[second].as_str()).into(),
            _ => row.cells[corpus.columns[0]].as_str().into(),
        };
        self.tokenizer.encode_line(text).map_err(|error| corpus.table.error(row, error.message()))
    }

    /// `rows` have one length.
    fn tensor(&self, input: &Input, role: Role, rows: &[Encoding]) -> Result<Tensor> {
        let mut values: Vec<u32> = Vec::new();
        for row in rows {
            match role {
                Role::Ids => values.extend(row.get_ids()),
                Role::Mask => values.extend(row.get_attention_mask()),
                Role::Types => values.extend(row.get_type_ids()),
                Role::Positions => values.extend(self.tokenizer.positions(row)),
            }
        }
        if let (Some(table), Some(&id)) = (input.table_rows, values.iter().max())
            && id as usize >= table
        {
            return Err(error!("the tokenizer gives {id} for input {input}, but the model's table has {table} rows")
                .help("use the tokenizer that the model was trained with"));
        }
        let shape = &[rows.len(), rows[0].len()][2 - input.dims().len()..];
        let scalar = input.scalar()?;
        if scalar.is_float() {
            return Ok(Tensor::from_numbers(scalar, shape, values.into_iter().map(f64::from)));
        }
        convert(Tensor::new(shape, values.into_iter().map(i64::from).collect()), scalar)
    }

    fn next_tokens(&self) -> Labels {
        let mut rows = Vec::new();
        for item in &self.items {
            if let Item::Window { ids, .. } = item {
                rows.push(ids[1..].iter().map(|&id| i64::from(id)).collect());
            }
        }
        Labels::new(rows)
    }
}

impl Reader for Tokens {
    fn kind(&self) -> SampleKind {
        SampleKind::Text
    }

    fn read(&self, items: Range<usize>) -> Result<Sample> {
        let items = &self.items[items];
        let name = self.name_of(&items[0]);
        let mut rows = items.iter().map(|item| self.encode(item)).collect::<Result<Vec<_>>>()?;
        // Windows are full as they are.
        if !self.corpora.is_empty() {
            self.tokenizer.pad(&mut rows)?;
        }
        let inputs = self.inputs.iter().map(|(input, role)| self.tensor(input, *role, &rows));
        Ok(Sample { inputs: inputs.collect::<Result<_>>().map_err(|error| error.in_file(&name))?, name })
    }

    fn labels(&self, name: Option<&str>) -> Result<Option<Labels>> {
        if self.corpora.is_empty() {
            return Ok(name.is_none().then(|| self.next_tokens()));
        }
        let mut found = Vec::new();
        for table in self.tables() {
            let column = name.map_or(table.label_column(), |name| table.column(name).ok());
            let Some(column) = column else { return Ok(None) };
            found.push((table, column));
        }
        Labels::from_columns(&found).map(Some)
    }

    fn tables(&self) -> Vec<&Table> {
        self.corpora.iter().map(|corpus| &corpus.table).filter(|table| !table.rows.is_empty()).collect()
    }
}
