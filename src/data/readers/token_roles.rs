//! Decides which output of a tokenizer feeds which input of a model.

use crate::data::binding::{position_of, requested};
use crate::error::{Result, error};
use crate::flag::INPUT;
use crate::model::Input;
use crate::wording::list;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ids,
    Mask,
    Types,
    Positions,
}

const ROLES: [Role; 4] = [Role::Ids, Role::Mask, Role::Types, Role::Positions];
const ROLE_KEYS: [&str; 4] = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];

/// By `--input`, by name, or else by what the model does with each input.
pub fn roles_of(inputs: &[Input], bindings: &[(String, String)], vocabulary: usize) -> Result<Vec<Role>> {
    let mut roles = Vec::new();
    for (input, key) in inputs.iter().zip(requested(inputs, bindings)?) {
        roles.push(match key {
            Some(key) => Some(ROLES[position_of(key, &ROLE_KEYS)?]),
            None if inputs.len() == 1 => Some(Role::Ids),
            None => role_by_name(input).or_else(|| role_by_use(input, vocabulary)),
        });
    }
    let count = |role| roles.iter().filter(|&&found| found == Some(role)).count();
    if roles.contains(&None) || count(Role::Ids) == 0 || ROLES.into_iter().any(|role| count(role) > 1) {
        let flags: Vec<_> =
            inputs.iter().zip(ROLE_KEYS).map(|(input, key)| format!("{INPUT} {}={key}", input.names[0])).collect();
        return Err(error!("cannot tell which tokenizer output feeds which of {}", list(inputs))
            .note(format!("the tokenizer gives {}", list(ROLE_KEYS)))
            .help(format!("bind them by name, for instance with {}", flags.join(" "))));
    }
    Ok(roles.into_iter().flatten().collect())
}

fn role_by_name(input: &Input) -> Option<Role> {
    /// The first that a name holds decides, so `token_type_ids` are types.
    const WORDS: [(&str, Role); 6] = [
        ("mask", Role::Mask),
        ("type", Role::Types),
        ("segment", Role::Types),
        ("position", Role::Positions),
        ("ids", Role::Ids),
        ("token", Role::Ids),
    ];
    let is_in_name = |word: &str| input.names.iter().any(|name| name.to_lowercase().contains(word));
    WORDS.into_iter().find(|(word, _)| is_in_name(word)).map(|(_, role)| role)
}

fn role_by_use(input: &Input, vocabulary: usize) -> Option<Role> {
    match input.table_rows {
        None => Some(Role::Mask),
        Some(rows) if rows >= vocabulary => Some(Role::Ids),
        Some(..=2) => Some(Role::Types),
        Some(_) => None,
    }
}
