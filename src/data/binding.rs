//! Decides which of a file's keys feeds which input. Order in the file never decides.

use crate::error::{Error, Result, bail, error, nearest};
use crate::flag::{INPUT, WEIGHTS};
use crate::model::Input;
use crate::wording::list;

/// What `--input` gives each of `inputs`.
pub fn requested<'a>(inputs: &[Input], bindings: &'a [(String, String)]) -> Result<Vec<Option<&'a str>>> {
    let mut keys = vec![None; inputs.len()];
    for (argument, key) in bindings {
        let Some(input) = inputs.iter().position(|input| input.is_called(argument)) else {
            return Err(error!("{INPUT} names `{argument}`, which is not an argument of the model")
                .help(format!("its arguments are {}", list(inputs))));
        };
        if let Some(earlier) = keys[input].filter(|earlier| earlier != key) {
            bail!("{INPUT} binds {} both to `{earlier}` and to `{key}`", inputs[input]);
        }
        keys[input] = Some(key.as_str());
    }
    Ok(keys)
}

pub fn position_of(key: &str, keys: &[&str]) -> Result<usize> {
    keys.iter().position(|known| *known == key).ok_or_else(|| {
        error!("there is no `{key}` in the data")
            .help(format!("the nearest names are {}", list(nearest(key, keys.iter().copied()))))
    })
}

/// For each input, a position in `keys`: by flag, by name, or as the only key that `suits` it.
pub fn bind(
    inputs: &[Input],
    keys: &[&str],
    bindings: &[(String, String)],
    suits: impl Fn(&Input, usize) -> bool,
) -> Result<Vec<usize>> {
    let mut bound = bind_by_name(inputs, keys, bindings)?;
    // With nothing to choose from, a key that does not suit is refused later, with the reason.
    if let ([_], [_]) = (inputs, keys) {
        return Ok(vec![0]);
    }
    let free: Vec<_> = (0..keys.len()).filter(|&key| !bound.contains(&Some(key))).collect();
    let open: Vec<_> = (0..inputs.len()).filter(|&input| bound[input].is_none()).collect();
    for &input in &open {
        let suitable: Vec<_> = free.iter().copied().filter(|&key| suits(&inputs[input], key)).collect();
        let [only] = suitable[..] else { continue };
        let is_contested = open.iter().any(|&other| other != input && suits(&inputs[other], only));
        if !is_contested {
            bound[input] = Some(only);
        }
    }

    let unbound: Vec<_> = inputs.iter().zip(&bound).filter(|(_, key)| key.is_none()).map(|(input, _)| input).collect();
    if unbound.is_empty() {
        return Ok(bound.into_iter().flatten().collect());
    }
    let unused: Vec<_> = free.iter().filter(|&&key| !bound.contains(&Some(key))).map(|&key| keys[key]).collect();
    Err(refusal(&unbound, &unused).note(format!("the data has {}", list(keys))))
}

fn bind_by_name(inputs: &[Input], keys: &[&str], bindings: &[(String, String)]) -> Result<Vec<Option<usize>>> {
    let find = |name: &str| keys.iter().position(|key| *key == name);
    // NumPy numbers the arrays that were saved without names.
    let is_positional = (0..inputs.len()).all(|index| find(&format!("arr_{index}")).is_some());
    let mut bound = Vec::new();
    for (index, (input, key)) in inputs.iter().zip(requested(inputs, bindings)?).enumerate() {
        bound.push(match key {
            Some(key) => Some(position_of(key, keys)?),
            None if is_positional => find(&format!("arr_{index}")),
            None => input.names.iter().find_map(|name| find(name)),
        });
    }
    Ok(bound)
}

fn refusal(unbound: &[&Input], unused: &[&str]) -> Error {
    let typed = list(unbound.iter().map(|input| format!("{input}: {}", input.ty)));
    if unused.len() < unbound.len() {
        return error!("the samples hold nothing for {typed}").help(format!(
            "if these arguments are weights, give their values with {WEIGHTS} FILE; else add them to each sample"
        ));
    }
    let flags: Vec<_> =
        unbound.iter().zip(unused).map(|(input, key)| format!("{INPUT} {}={key}", input.names[0])).collect();
    error!("cannot tell which data feeds {typed}")
        .help(format!("bind them by name, for instance with {}", flags.join(" ")))
}
