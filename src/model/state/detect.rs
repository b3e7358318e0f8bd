//! Finds the carried state where aliasing attributes, the flow of data or the types leave no doubt.

use std::collections::HashSet;

use super::{Wiring, argument_type, can_feed};
use crate::ir::{Attribute, Function, Index, Type, Value};

/// Pairs of an argument and a result, by position.
type Pairs = Vec<(usize, usize)>;

/// The results that an entry point takes back itself.
pub(super) fn add_own_state(wiring: &mut Wiring, entries: &[Function]) {
    let mut first_slots: Vec<usize> = Vec::new();
    for (number, entry) in entries.iter().enumerate() {
        let pairs = own_pairs(entry);
        // A function of nothing but its state is a plain function whose types happen to agree.
        if pairs.len() == entry.arguments().len() {
            continue;
        }
        let types = pairs.iter().map(|&(argument, _)| argument_type(entry, argument));
        let is_known = types.eq(first_slots.iter().map(|&slot| &wiring.slots[slot]));
        for (order, &(argument, result)) in pairs.iter().enumerate() {
            wiring.ports[number].arguments[argument] = is_known.then(|| first_slots[order]);
            wiring.connect((number, argument), (number, result), argument_type(entry, argument));
        }
        if first_slots.is_empty() {
            first_slots = wiring.ports[number].arguments.iter().flatten().copied().collect();
        }
    }
}

/// In the order of the arguments.
fn own_pairs(entry: &Function) -> Pairs {
    let index = Index::new(entry);
    let mut pairs = Pairs::new();
    let mut types_seen: Vec<&Type> = Vec::new();
    for first in 0..entry.arguments().len() {
        let ty = argument_type(entry, first);
        if types_seen.contains(&ty) {
            continue;
        }
        types_seen.push(ty);
        let arguments: Vec<_> =
            (first..entry.arguments().len()).filter(|&place| argument_type(entry, place) == ty).collect();
        let results: Vec<_> =
            (0..entry.result_types.len()).filter(|&place| can_feed(&entry.result_types[place], ty)).collect();
        let found = updated(&index, &arguments, &results)
            .or_else(|| aliased(entry, &arguments, &results))
            .or_else(|| only_pair(&index, &arguments, &results));
        pairs.extend(found.unwrap_or_default());
    }
    pairs.sort_unstable();
    pairs
}

/// Each argument is the only one of its type that some one result is made from without a product.
fn updated(index: &Index, arguments: &[usize], results: &[usize]) -> Option<Pairs> {
    let mut pairs = Pairs::new();
    for &result in results {
        let sources = sources_of(index, result, false);
        let mut feeding = arguments.iter().filter(|&&argument| sources.contains(&index.function.arguments()[argument]));
        match (feeding.next(), feeding.next()) {
            (Some(&argument), None) if pairs.iter().all(|pair| pair.0 != argument) => pairs.push((argument, result)),
            (None, _) => {}
            _ => return None,
        }
    }
    (pairs.len() == arguments.len()).then_some(pairs)
}

/// JAX writes this attribute on a donated argument.
fn aliased(entry: &Function, arguments: &[usize], results: &[usize]) -> Option<Pairs> {
    let alias_of = |&argument: &usize| {
        let alias =
            entry.argument_attributes.get(argument)?.get("tf.aliasing_output").and_then(Attribute::as_integer)?;
        usize::try_from(alias).ok().filter(|result| results.contains(result)).map(|result| (argument, result))
    };
    Some(arguments.iter().filter_map(alias_of).collect::<Pairs>()).filter(|pairs| !pairs.is_empty())
}

fn only_pair(index: &Index, arguments: &[usize], results: &[usize]) -> Option<Pairs> {
    let (&[argument], &[result]) = (arguments, results) else { return None };
    let value = index.function.arguments()[argument];
    (index.ty(value).is_float() && sources_of(index, result, true).contains(&value)).then(|| vec![(argument, result)])
}

/// All values that a result is computed from.
fn sources_of(index: &Index, result: usize, passes_products: bool) -> HashSet<Value> {
    let (mut pending, mut sources) = (vec![index.function.body().returned()[result]], HashSet::new());
    while let Some(value) = pending.pop() {
        let Some(op) = Some(value).filter(|&value| sources.insert(value)).and_then(|value| index.definition(value))
        else {
            continue;
        };
        match op.stablehlo() {
            "dot" | "dot_general" | "convolution" | "get_dimension_size" if !passes_products => {}
            "while" | "optimization_barrier" if !passes_products => {
                pending.extend(
                    op.results
                        .iter()
                        .position(|&result_place| result_place == value)
                        .map(|result_place| op.operands[result_place]),
                );
            }
            _ => op.each_use(&mut |used| pending.push(used)),
        }
    }
    sources
}

/// The results that another entry point takes: the cache that a prefill starts, and an encoder's output.
/// They count if there are as many of each type as that one reads, and then pair up in order.
pub(super) fn add_handed_state(wiring: &mut Wiring, entries: &[Function]) {
    let readers: Vec<_> = (0..entries.len()).filter(|&entry| wiring.ports[entry].reads_state()).collect();
    let writers: Vec<_> = (0..entries.len()).filter(|&entry| !wiring.ports[entry].has_state()).collect();
    for &writer in &writers {
        for &reader in &readers {
            let (entry, ports) = (&entries[reader], &wiring.ports[reader]);
            let mut carried: Vec<_> =
                (0..ports.arguments.len()).filter(|&place| ports.arguments[place].is_some()).collect();
            carried.sort_by_key(|&place| ports.arguments[place].and_then(|slot| ports.result_for(slot)));
            let is_fixed = |&place: &usize| ports.arguments[place].is_none() && argument_type(entry, place).is_float();
            let fixed: Vec<_> = (0..ports.arguments.len()).filter(is_fixed).collect();

            for candidates in [carried, fixed] {
                for (argument, result) in pairs_in_order(wiring, entry, &candidates, &entries[writer], writer) {
                    wiring.connect((reader, argument), (writer, result), argument_type(entry, argument));
                }
            }
        }
    }
}

fn pairs_in_order(wiring: &Wiring, reader: &Function, arguments: &[usize], writer: &Function, number: usize) -> Pairs {
    let mut pairs = Pairs::new();
    for &argument in arguments {
        let ty = argument_type(reader, argument);
        let alike: Vec<_> = arguments.iter().filter(|&&place| argument_type(reader, place) == ty).collect();
        let is_free =
            |&place: &usize| wiring.ports[number].results[place].is_none() && can_feed(&writer.result_types[place], ty);
        let results: Vec<_> = (0..writer.result_types.len()).filter(is_free).collect();
        if results.len() == alike.len() {
            pairs.extend(alike.iter().position(|&&place| place == argument).map(|order| (argument, results[order])));
        }
    }
    pairs
}
