//! `--state ARG=RESULT`: which results the user says are the next call's arguments.

use std::str::FromStr;

use super::{Wiring, argument_type, can_feed};
use crate::error::{Error, Result, error};
use crate::flag::STATE;
use crate::ir::Function;
use crate::model::inputs_of;
use crate::wording::list;

/// `ARG=RESULT`: results that are the next call's arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    text: String,
    arguments: Side<String>,
    results: Side<usize>,
}

#[derive(Clone, Debug, PartialEq)]
struct Side<T> {
    /// Without one, the link holds in every entry point that it fits.
    entry: Option<String>,
    items: Vec<T>,
}

const FORMS: &str =
    "write argN=outM, or ranges such as arg2..25=out1..24; `decode:` in front of a side names its function";

impl FromStr for Link {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (arguments, results) = text.split_once('=').ok_or(FORMS)?;
        let ((reader, arguments), (writer, results)) = (split_entry(arguments), split_entry(results));
        let results = numbers(results, "out").ok_or(FORMS)?;
        let arguments = match numbers(arguments, "arg") {
            Some(numbers) => numbers.iter().map(|number| format!("arg{number}")).collect(),
            None if arguments.is_empty() || arguments.contains("..") => return Err(FORMS.into()),
            None => vec![arguments.to_owned()],
        };
        if arguments.len() != results.len() {
            return Err(format!("it names {} arguments, but {} results", arguments.len(), results.len()));
        }
        Ok(Self {
            text: text.to_owned(),
            arguments: Side { entry: reader, items: arguments },
            results: Side { entry: writer, items: results },
        })
    }
}

fn split_entry(side: &str) -> (Option<String>, &str) {
    let (entry, rest) = side.split_once(':').map_or((None, side), |(entry, rest)| (Some(entry), rest));
    (entry.map(|name| name.trim().trim_start_matches('@').to_owned()), rest.trim().trim_start_matches('%'))
}

/// `arg2`, `arg2..25` or `arg2..arg25`. A range holds both its ends.
fn numbers(text: &str, prefix: &str) -> Option<Vec<usize>> {
    const MOST: usize = 1 << 16;
    let text = text.strip_prefix(prefix)?;
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last): (usize, usize) = (first.parse().ok()?, last.trim_start_matches(prefix).parse().ok()?);
    (first <= last && last - first < MOST).then(|| (first..=last).collect())
}

impl Link {
    /// As the user wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn add_to(&self, wiring: &mut Wiring, entries: &[Function]) -> Result<()> {
        let reader = self.entry_named(&self.arguments.entry, entries)?;
        let writer = self.entry_named(&self.results.entry, entries)?;
        let pairs = match reader.or(writer) {
            Some(named) => vec![(reader.unwrap_or(named), writer.unwrap_or(named))],
            None => (0..entries.len()).map(|entry| (entry, entry)).collect(),
        };
        let (mut fitting, mut first_error) = (Vec::new(), None);
        for (reader, writer) in pairs {
            match self.arguments_in(&entries[reader], &entries[writer]) {
                Ok(arguments) => fitting.push((reader, writer, arguments)),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        if let Some(error) = first_error.filter(|_| fitting.is_empty()) {
            return Err(error.note(format!("in {STATE} {}", self.text.escape_debug())));
        }

        let mut first_slots: Option<Vec<Option<usize>>> = None;
        for (reader, writer, arguments) in fitting {
            for (number, (&argument, &result)) in arguments.iter().zip(&self.results.items).enumerate() {
                let ty = argument_type(&entries[reader], argument);
                let slot_of_argument = &mut wiring.ports[reader].arguments[argument];
                if slot_of_argument.is_some() && reader == writer {
                    return Err(error!("{STATE} feeds {} twice", self.arguments.items[number]));
                }
                // The same link in two entry points is the same state.
                let earlier = first_slots.as_ref().and_then(|slots| slots[number]);
                *slot_of_argument = slot_of_argument.or(earlier.filter(|&slot| wiring.slots[slot] == *ty));
                wiring.connect((reader, argument), (writer, result), ty);
            }
            first_slots.get_or_insert(arguments.iter().map(|&place| wiring.ports[reader].arguments[place]).collect());
        }
        Ok(())
    }

    fn entry_named(&self, name: &Option<String>, entries: &[Function]) -> Result<Option<usize>> {
        let Some(name) = name else { return Ok(None) };
        let unknown = || {
            error!("{STATE} names @{}, which is no entry point", name.escape_debug())
                .help(format!("the entry points are {}", list(entries.iter().map(|entry| &entry.name))))
        };
        entries.iter().position(|entry| entry.name == *name).map(Some).ok_or_else(unknown)
    }

    /// The positions of the arguments, if they exist and the results fit them.
    fn arguments_in(&self, reader: &Function, writer: &Function) -> Result<Vec<usize>, Error> {
        let (inputs, mut positions) = (inputs_of(reader), Vec::new());
        for (name, &result) in self.arguments.items.iter().zip(&self.results.items) {
            let Some(input) = inputs.iter().find(|input| input.is_called(name)) else {
                return Err(error!("@{} has no argument {}", reader.name, name.escape_debug())
                    .help(format!("its arguments are {}", list(&inputs))));
            };
            let Some(ty) = writer.result_types.get(result) else {
                let count = writer.result_types.len();
                return Err(error!("@{} has no out{result}", writer.name)
                    .help(format!("it has {count} results, which count from out0; a range holds both its ends")));
            };
            if !can_feed(ty, &input.ty) {
                return Err(error!("out{result} is {ty}, and so cannot feed {input}, which is {}", input.ty));
            }
            positions.push(input.position);
        }
        Ok(positions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_hold_both_ends_and_sides_may_name_their_function() {
        let link: Link = "decode:%arg2..arg4 = @encode:out0..2".parse().unwrap();
        assert_eq!(link.arguments.items, ["arg2", "arg3", "arg4"]);
        assert_eq!(link.results, Side { entry: Some("encode".into()), items: vec![0, 1, 2] });
        assert_eq!("hidden=out1".parse::<Link>().unwrap().arguments.items, ["hidden"]);
        for wrong in ["arg1", "arg1=1", "arg3..2=out1..0", "arg1..2=out1", "=out1", "arg0..99999999999=out0"] {
            assert!(wrong.parse::<Link>().is_err(), "{wrong}");
        }
    }
}
