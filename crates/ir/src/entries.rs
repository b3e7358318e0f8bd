//! Questions about a module's public functions, and all that they call.

use super::{Function, Module};
use quantize_base::error::Result;

impl Module {
    /// The positions of all entry points. The one that [`Self::entry`] chooses, if any, comes `first`.
    pub fn public_entries(&self, first: Option<&str>) -> Result<Vec<usize>> {
        let is_entry = |&position: &usize| {
            let function = &self.functions[position];
            function.is_public() && !function.is_initializer()
        };
        let mut entries: Vec<_> = (0..self.functions.len()).filter(is_entry).collect();
        match self.entry(first) {
            Ok(chosen) => {
                entries.retain(|&position| position != chosen);
                entries.insert(0, chosen);
            }
            Err(error) if first.is_some() || entries.is_empty() => return Err(error),
            Err(_) => {}
        }
        Ok(entries)
    }

    /// The names of the public functions that are `wanted`, or call one that is.
    pub fn entries_reaching(&self, wanted: impl Fn(&Function) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for function in self.functions.iter().filter(|function| function.is_public()) {
            let mut reachable = Self { functions: self.functions.clone(), ..Self::default() };
            reachable.retain_reachable(&[&function.name]);
            if reachable.functions.iter().any(&wanted) {
                names.push(function.name.clone());
            }
        }
        names
    }
}
