//! Runs from files of arrays, which have one more leading axis than the arguments: the steps.

use std::path::{Path, PathBuf};

use super::roles::{self, Role, Step, TokenEntry};
use super::{Call, CallLabels, Calling, Run, capacity, free_inputs};
use crate::data::arrays::open_records;
use crate::data::binding::bind;
use crate::data::convert::{convert, is_convertible};
use crate::data::files::{self, FileKind};
use crate::data::{Array, Dataset, SampleKind, SampleOptions};
use crate::error::{Result, error};
use crate::flag::{CALIB, TOKENIZER};
use crate::ir::{Function, Tensor};
use crate::model::state::Wiring;
use crate::model::{Input, fits};
use crate::options::InputFile;
use crate::wording::list;

/// The samples of one entry point.
struct Stream {
    entry: usize,
    /// Each argument that is no state, and what drives it if the files need not hold it.
    inputs: Vec<(Input, Option<Role>)>,
    records: Vec<Record>,
    /// The record of each sample, and its number in that.
    samples: Vec<(usize, usize)>,
}

/// The arrays of one file.
struct Record {
    name: PathBuf,
    arrays: Vec<Array>,
    /// For each input; `None` if it is driven.
    parts: Vec<Option<Part>>,
    samples: usize,
    steps: usize,
}

/// How an array divides into the values of one input.
struct Part {
    array: usize,
    /// Of one value.
    shape: Vec<usize>,
    /// The sizes in front of that: none for a value that all steps share, the steps, or samples and steps.
    leading: Vec<usize>,
}

/// `paths` has the samples of each entry point. One that only might have them is passed over if they do not fit.
pub fn open_steps(
    paths: &[(usize, &InputFile, bool)],
    entries: &[Function],
    wiring: &Wiring,
    options: &SampleOptions,
    notes: &mut Vec<String>,
) -> Result<Dataset> {
    let (mut streams, mut last_error) = (Vec::new(), None);
    for &(entry, path, is_required) in paths {
        let opened = Stream::open(entry, path, entries, wiring, options, notes);
        match opened.map_err(|error| error.note(format!("for @{}", entries[entry].name)).in_file(path)) {
            Ok(stream) => streams.push(stream),
            Err(error) if is_required => return Err(error),
            Err(error) => last_error = Some(error),
        }
    }
    if let Err(error) = check_streams(&streams, entries, wiring) {
        return Err(last_error.unwrap_or(error));
    }
    let count = streams[0].samples.len();
    let called = streams.iter().map(|stream| stream.entry).collect();
    // What starts the state comes first, then the longer strides.
    streams.sort_by_key(|stream| (wiring.ports[stream.entry].reads_state(), std::cmp::Reverse(stream.tokens())));
    let batch = streams[0].inputs.first().and_then(|(input, _)| *input.dims().first()?).unwrap_or(1);
    let has_labels = !options.no_labels && streams.iter().any(|stream| stream.ids().is_some());
    let (calling, room) = (
        Calling { wiring: wiring.clone(), entries: called, batch, has_labels, state_runs: Vec::new() },
        capacity(entries, wiring),
    );

    let make = move |number: usize| {
        let (mut calls, mut position) = (Vec::new(), 0);
        for stream in &streams {
            calls.extend(stream.calls(number, &mut position, has_labels)?);
        }
        let name = streams[0].name_of(number);
        if let Some(room) = room.filter(|&room| position > room) {
            let error = error!("this sample has {position} tokens, but the model's cache holds {room}");
            return Err(error.in_file(name).help("shorten the sample"));
        }
        Ok(Run { name, calls })
    };
    let all = Dataset::of_made_runs(calling, SampleKind::Arrays, count, make);
    all.load_run(0)?;
    Ok(all.spread(options.limit().unwrap_or(usize::MAX)))
}

fn check_streams(streams: &[Stream], entries: &[Function], wiring: &Wiring) -> Result<()> {
    if streams.is_empty() || streams.iter().any(|stream| stream.samples.len() != streams[0].samples.len()) {
        let counts = streams.iter().map(|other| format!("{} for @{}", other.samples.len(), entries[other.entry].name));
        return Err(error!("entry points that share state need equally many samples, but there are {}", list(counts)));
    }
    for stream in streams {
        let is_written = |slot: usize| streams.iter().any(|other| wiring.ports[other.entry].result_for(slot).is_some());
        if !wiring.ports[stream.entry].fixed_slots().all(is_written) {
            return Err(error!(
                "@{} reads the results of an entry point that has no samples",
                entries[stream.entry].name
            )
            .help(format!("give that one its samples too, with {CALIB} NAME=PATH or in the same files")));
        }
    }
    Ok(())
}

impl Stream {
    fn open(
        entry: usize,
        path: &InputFile,
        entries: &[Function],
        wiring: &Wiring,
        options: &SampleOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (kind, files) = files::find(path, false, notes)?;
        if kind != FileKind::Arrays {
            return Err(error!("a model with carried state takes text or arrays as its samples").help(format!(
                "pass {TOKENIZER} with text; or save .npz files whose arrays have the steps as their first axis"
            )));
        }
        let (free, reads_state) = (free_inputs(entries, wiring, entry), wiring.ports[entry].reads_state());
        let tokens = TokenEntry::new(entry, free.clone(), reads_state, &[]).ok();
        let inputs = match tokens.filter(|tokens| tokens.ids().table_rows.is_some() && reads_state) {
            Some(tokens) => tokens.inputs.into_iter().map(|(input, role)| (input, Some(role))).collect(),
            None => free.into_iter().map(|input| (input, None)).collect(),
        };
        let mut stream = Self { entry, inputs, records: Vec::new(), samples: Vec::new() };
        for file in files {
            for (name, arrays) in open_records(&file)? {
                let record =
                    stream.fit(&name, arrays, reads_state, options).map_err(|error| error.in_file(name.display()))?;
                stream.samples.extend((0..record.samples).map(|sample| (stream.records.len(), sample)));
                stream.records.push(record);
            }
        }
        Ok(stream)
    }

    fn fit(&self, file: &Path, arrays: Vec<Array>, has_steps: bool, options: &SampleOptions) -> Result<Record> {
        let keys: Vec<_> = arrays.iter().map(|array| array.name.as_str()).collect();
        let is_bound = |input: &Input| options.reading.input.iter().any(|binding| input.is_called(&binding.argument));
        let is_read = |(input, role): &(Input, Option<Role>)| {
            role.is_none_or(|role| role == Role::Ids) || is_bound(input) || keys.iter().any(|key| input.is_called(key))
        };
        let read: Vec<_> =
            self.inputs.iter().filter(|argument| is_read(argument)).map(|(input, _)| input.clone()).collect();
        let mut bindings = options.bindings().clone();
        bindings.retain(|(name, _)| read.iter().any(|input| input.is_called(name)));
        let suits = |input: &Input, key: usize| Part::of(&arrays, key, input, has_steps).is_ok();
        let mut bound = bind(&read, &keys, &bindings, suits)?.into_iter();

        let mut parts = Vec::new();
        for argument in &self.inputs {
            let key = if is_read(argument) { bound.next() } else { None };
            parts.push(key.map(|key| Part::of(&arrays, key, &argument.0, has_steps)).transpose()?);
        }
        let longest = parts.iter().flatten().map(|part| &part.leading).max_by_key(|leading| leading.len());
        let (samples, steps) = match *longest.map_or(&[][..], Vec::as_slice) {
            [samples, steps] => (samples, steps),
            [steps] => (1, steps),
            _ => (1, 1),
        };
        if samples * steps == 0 || parts.iter().flatten().any(|part| ![samples, steps].ends_with(&part.leading)) {
            let shapes = list(arrays.iter().map(|array| format!("`{}` is {:?}", array.name, array.shape)));
            return Err(error!("the arrays hold no steps, or different numbers of them").note(shapes));
        }
        Ok(Record { name: file.to_owned(), arrays, parts, samples, steps })
    }

    fn ids(&self) -> Option<usize> {
        self.inputs.iter().position(|(_, role)| *role == Some(Role::Ids))
    }

    fn tokens(&self) -> Option<usize> {
        self.inputs[self.ids()?].0.ty.element_count()
    }

    fn name_of(&self, number: usize) -> String {
        let (record, in_record) = (&self.records[self.samples[number].0], self.samples[number].1);
        if record.samples == 1 {
            record.name.display().to_string()
        } else {
            format!("{}[{in_record}]", record.name.display())
        }
    }

    /// `position` counts the tokens of the run so far.
    fn calls(&self, number: usize, position: &mut usize, has_labels: bool) -> Result<Vec<Call>> {
        let (record, in_record) = (&self.records[self.samples[number].0], self.samples[number].1);
        let mut columns = Vec::new();
        for ((input, _), part) in self.inputs.iter().zip(&record.parts) {
            let steps = part.as_ref().map(|part| part.read(record, in_record, input)).transpose();
            columns
                .push(steps.map_err(|error| error.note(format!("in input {input}")).in_file(record.name.display()))?);
        }
        let ids: Vec<_> =
            self.ids().and_then(|ids_column| columns[ids_column].as_ref()).into_iter().flatten().map(rows_of).collect();

        let mut calls = Vec::new();
        for step in 0..record.steps {
            let rows = ids.get(step).map_or(vec![&[][..]], |rows| rows.iter().map(Vec::as_slice).collect());
            let tokens = Step { ids: rows, start: *position };
            let mut inputs = Vec::new();
            for ((input, role), column) in self.inputs.iter().zip(&columns) {
                match (column, role) {
                    (Some(steps), _) => inputs.push(steps[step].clone()),
                    (None, Some(role)) => inputs.push(roles::tensor(input, *role, &tokens)?),
                    (None, None) => {}
                }
            }
            *position += tokens.ids[0].len();
            let labels =
                ids.get(step + 1).filter(|_| has_labels).map_or(CallLabels::None, |next| next_tokens(&ids[step], next));
            calls.push(Call { entry: self.entry, inputs, starts_afresh: false, labels });
        }
        Ok(calls)
    }
}

/// The tokens of each row of a batch.
fn rows_of(ids: &Tensor) -> Vec<Vec<u32>> {
    let tokens = if let [_, tokens] = *ids.shape() { tokens.max(1) } else { 1 };
    ids.integers().map(|id| id as u32).collect::<Vec<_>>().chunks(tokens).map(<[u32]>::to_vec).collect()
}

fn next_tokens(rows: &[Vec<u32>], following: &[Vec<u32>]) -> CallLabels {
    let shifted =
        |(row, next): (&Vec<u32>, &Vec<u32>)| row[1..].iter().chain(&next[..1]).map(|&id| id.into()).collect();
    CallLabels::NextTokens(rows.iter().zip(following).map(shifted).collect())
}

impl Part {
    /// An array may leave out the axes of size 1 that its input starts with.
    fn of(arrays: &[Array], key: usize, input: &Input, has_steps: bool) -> Result<Self> {
        let (array, dims) = (&arrays[key], input.dims());
        let ones = dims.iter().take_while(|&&dim| dim == Some(1)).count();
        let has_right_kind = is_convertible(array.scalar()?, input.scalar()?);
        for omitted in (0..=ones).filter(|_| has_right_kind) {
            let Some(outer) = array.shape.len().checked_sub(dims.len() - omitted) else { continue };
            let (leading, inner) = array.shape.split_at(outer);
            if fits(inner, &dims[omitted..]) && outer <= 1 + usize::from(has_steps) {
                // A function that starts the state is called once, so a further axis holds samples.
                let leading = if has_steps || outer == 0 { leading.to_vec() } else { vec![leading[0], 1] };
                return Ok(Self { array: key, shape: [&vec![1; omitted], inner].concat(), leading });
            }
        }
        Err(error!("the sample does not fit input {input}")
            .note(format!("found {}, but each step takes {}", array.ty()?, input.ty))
            .help("save the values of all steps in one array, with the steps as its first axis"))
    }

    /// Its value at each step of one sample.
    fn read(&self, record: &Record, sample: usize, input: &Input) -> Result<Vec<Tensor>> {
        let size: usize = self.shape.iter().product();
        let stored_steps = self.leading.last().copied().unwrap_or(1);
        let first = if self.leading.len() == 2 { sample * stored_steps * size } else { 0 };
        let flat = record.arrays[self.array].read_part(first..first + stored_steps * size)?;
        let all = convert(flat, input.scalar()?)?.reshaped(&[stored_steps, size]);
        let at = |step: usize| all.part(step..step + 1).reshaped(&self.shape);
        Ok((0..record.steps).map(|step| at(step % stored_steps)).collect())
    }
}
