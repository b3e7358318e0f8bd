//! What each argument of a language model's entry point stands for, and its value in one call.

use crate::data::binding::position_of;
use crate::data::convert;
use crate::error::{Error, Result, error};
use crate::flag::{INPUT, STATE, WEIGHTS};
use crate::ir::{Scalar, Tensor};
use crate::model::Input;
use crate::wording::list;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ids,
    /// Of each token, or of the first if there is room for only one.
    Positions,
    /// Which positions a token may look at.
    Mask,
    /// How many tokens there are once the call is done.
    Length,
    /// The place of the last token within the call.
    Last,
}

const ROLES: [Role; 5] = [Role::Ids, Role::Positions, Role::Mask, Role::Length, Role::Last];
const ROLE_KEYS: [&str; 5] = ["input_ids", "position_ids", "attention_mask", "length", "last_index"];

/// An entry point that takes tokens.
pub struct TokenEntry {
    pub number: usize,
    pub inputs: Vec<(Input, Role)>,
    pub reads_state: bool,
}

/// The tokens of one call.
pub struct Step<'a> {
    /// By row of the batch.
    pub ids: Vec<&'a [u32]>,
    pub start: usize,
}

impl TokenEntry {
    /// Roles come from `--input`, from names, or else from types and use.
    pub fn new(number: usize, inputs: Vec<Input>, reads_state: bool, bindings: &[(String, String)]) -> Result<Self> {
        let mut roles = Vec::new();
        for input in &inputs {
            let bound = bindings.iter().find(|(name, _)| input.is_called(name));
            let requested = bound.map(|(_, key)| position_of(key, &ROLE_KEYS)).transpose()?;
            roles.push(requested.map(|key| ROLES[key]).or_else(|| role_by_name(input, reads_state)));
        }
        if !roles.contains(&Some(Role::Ids)) {
            let open = (0..inputs.len()).filter(|&place| roles[place].is_none() && is_integer(&inputs[place]));
            let ids = open.rev().max_by_key(|&place| (inputs[place].table_rows, inputs[place].dims().len()));
            roles[ids.ok_or_else(|| unknown_roles(&inputs))?] = Some(Role::Ids);
        }
        let ids = roles.iter().position(|&role| role == Some(Role::Ids));
        let tokens = ids.and_then(|ids| *inputs[ids].dims().last()?);
        for place in 0..inputs.len() {
            if roles[place].is_none() {
                let role = role_by_type(&inputs[place], &roles, reads_state);
                let role = role.filter(|&role| role != Role::Mask || has_shape_of_mask(&inputs[place], tokens));
                roles[place] = Some(role.ok_or_else(|| unknown_roles(&inputs))?);
            }
        }
        let entry =
            Self { number, inputs: inputs.iter().cloned().zip(roles.into_iter().flatten()).collect(), reads_state };
        let id_inputs = entry.inputs.iter().filter(|(_, role)| *role == Role::Ids).count();
        if id_inputs > 1 || entry.ids().dims().len() > 2 || entry.ids().dims().contains(&Some(0)) {
            return Err(unknown_roles(&inputs));
        }
        Ok(entry)
    }

    pub fn ids(&self) -> &Input {
        &self.inputs.iter().find(|(_, role)| *role == Role::Ids).unwrap_or(&self.inputs[0]).0
    }

    /// The rows of a batch, and the tokens of a row unless it takes any number. A lone axis holds the
    /// rows if the state has as many.
    pub fn batch_and_tokens(&self, state_rows: Option<usize>) -> (usize, Option<usize>) {
        match *self.ids().dims() {
            [batch, tokens] => (batch.unwrap_or(1), tokens),
            [Some(rows)] if Some(rows) == state_rows => (rows, Some(1)),
            [tokens] => (1, tokens),
            _ => (1, Some(1)),
        }
    }

    /// True if it can go on where another call has stopped.
    pub fn can_continue(&self) -> bool {
        self.reads_state && self.inputs.iter().any(|(_, role)| matches!(role, Role::Positions | Role::Length))
    }

    /// How many positions its table of position embeddings has.
    pub fn most_positions(&self) -> Option<usize> {
        self.inputs.iter().filter(|(_, role)| *role == Role::Positions).filter_map(|(input, _)| input.table_rows).min()
    }

    pub fn tensors(&self, step: &Step) -> Result<Vec<Tensor>> {
        self.inputs.iter().map(|(input, role)| tensor(input, *role, step)).collect()
    }
}

fn is_integer(input: &Input) -> bool {
    input.ty.scalar().is_some_and(Scalar::is_integer)
}

fn role_by_name(input: &Input, reads_state: bool) -> Option<Role> {
    // To a function that reads a cache, a length is that of what the cache holds already.
    let length = if reads_state { Role::Positions } else { Role::Length };
    let words = [
        ("mask", Role::Mask),
        ("pos", Role::Positions),
        ("start", Role::Positions),
        ("offset", Role::Positions),
        ("last", Role::Last),
        ("len", length),
        ("ids", Role::Ids),
        ("token", Role::Ids),
    ];
    let is_in_name = |word: &str| input.names.iter().any(|name| name.to_lowercase().contains(word));
    words.into_iter().find(|(word, _)| is_in_name(word)).map(|(_, role)| role)
}

fn role_by_type(input: &Input, known: &[Option<Role>], reads_state: bool) -> Option<Role> {
    let dims = input.dims();
    let is_single = dims.last().is_none_or(|&last| last == Some(1));
    if !is_integer(input) {
        return (dims.len() >= 2 && !is_single).then_some(Role::Mask);
    }
    let looks_up = input.table_rows.is_some();
    Some(match dims.len() {
        _ if is_single && !reads_state && !looks_up => Role::Length,
        _ if is_single || looks_up => Role::Positions,
        0 | 1 => Role::Positions,
        2 if reads_state && !known.contains(&Some(Role::Positions)) => Role::Positions,
        _ => Role::Mask,
    })
}

/// A cache that nobody has named as state must not pass for a mask. It has a row for each position, not for each token.
fn has_shape_of_mask(input: &Input, tokens: Option<usize>) -> bool {
    let [_, ref heads @ .., queries, _] = *input.dims() else { return true };
    heads.iter().all(|&size| size == Some(1)) && [tokens, Some(1)].contains(&queries)
}

fn unknown_roles(inputs: &[Input]) -> Error {
    let typed = list(inputs.iter().map(|input| format!("{input}: {}", input.ty)));
    error!("cannot tell how text feeds {typed}").note(format!("text gives {}", list(ROLE_KEYS))).help(format!(
        "bind each with {INPUT} ARG=KEY, name carried state with {STATE}, and give weights with {WEIGHTS}"
    ))
}

pub fn tensor(input: &Input, role: Role, step: &Step) -> Result<Tensor> {
    let (batch, tokens, start) = (step.ids.len(), step.ids[0].len(), step.start);
    let dims = input.dims();
    let free_size = |axis: usize| match dims.len() - axis {
        1 if role == Role::Mask => start + tokens,
        _ if axis == 0 && dims.len() > 1 => batch,
        _ => tokens,
    };
    let shape: Vec<_> = (0..dims.len()).map(|axis| dims[axis].unwrap_or(free_size(axis))).collect();
    let (count, last) = (shape.iter().product::<usize>(), shape.last().copied().unwrap_or(1));
    let integers: Vec<usize> = match role {
        Role::Ids => checked_ids(input, step)?,
        Role::Positions if last == tokens => (0..count).map(|index| start + index % tokens).collect(),
        Role::Positions => vec![start; count],
        Role::Length => vec![start + tokens; count],
        Role::Last => vec![tokens - 1; count],
        Role::Mask => return mask(input, &shape, start, tokens),
    };
    if input.scalar()?.is_float() {
        return Ok(Tensor::from_numbers(input.scalar()?, &shape, integers.into_iter().map(|number| number as f64)));
    }
    convert(Tensor::new(&shape, integers.into_iter().map(|number| number as i64).collect()), input.scalar()?)
}

fn checked_ids(input: &Input, step: &Step) -> Result<Vec<usize>> {
    let ids: Vec<_> = step.ids.concat().into_iter().map(|id| id as usize).collect();
    if let (Some(table), Some(&id)) = (input.table_rows, ids.iter().max())
        && id >= table
    {
        return Err(error!("the tokenizer gives {id} for input {input}, but the model's table has {table} rows")
            .help("use the tokenizer that the model was trained with"));
    }
    Ok(ids)
}

/// With an axis for the tokens it is causal, and in floats it is then added to the scores.
fn mask(input: &Input, shape: &[usize], start: usize, tokens: usize) -> Result<Tensor> {
    let scalar = input.scalar()?;
    let (width, queries) = match *shape {
        [.., queries, width] if shape.len() > 2 || queries == tokens && tokens > 1 => (width, Some(queries)),
        [.., width] => (width, None),
        [] => (1, None),
    };
    let (seen, hidden) = match scalar {
        Scalar::Float(kind) if queries.is_some() => (0.0, -kind.largest().min(f64::from(f32::MAX)) / 2.0),
        _ => (1.0, 0.0),
    };
    let value_at = |index: usize| {
        let last_token = queries.filter(|&queries| queries == tokens).map_or(tokens - 1, |_| index / width % tokens);
        if index % width <= start + last_token { seen } else { hidden }
    };
    Ok(Tensor::from_numbers(scalar, shape, (0..shape.iter().product()).map(value_at)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Type;

    fn input(position: usize, shape: &[usize], scalar: Scalar, table_rows: Option<usize>) -> Input {
        Input { position, names: vec![format!("arg{position}")], ty: Type::tensor(shape, scalar), table_rows }
    }

    #[test]
    fn unnamed_arguments_get_their_roles_and_values() {
        let inputs = vec![
            input(0, &[1, 2], Scalar::I32, Some(8)),
            input(1, &[1, 2], Scalar::I32, Some(100)),
            input(2, &[1, 5], Scalar::I32, None),
            input(3, &[1, 1, 2, 5], Scalar::F32, None),
            input(4, &[], Scalar::I32, None),
        ];
        let entry = TokenEntry::new(0, inputs, true, &[]).unwrap();
        let tensors = entry.tensors(&Step { ids: vec![&[41, 42]], start: 2 }).unwrap();
        let numbers: Vec<Vec<_>> =
            tensors.iter().map(|array| array.numbers().map(|x| x.max(-1.0) as i64).collect()).collect();
        let expected: [&[i64]; 5] = [&[2, 3], &[41, 42], &[1, 1, 1, 1, 0], &[0, 0, 0, -1, -1, 0, 0, 0, 0, -1], &[2]];
        assert_eq!(numbers, expected);
    }
}
