//! Questions about a module's public functions, and all that they call.

use super::{Function, Module};

impl Module {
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
