//! Makes one module of several files, each of which holds an entry point of the same model.

use std::collections::HashMap;

use super::{Attribute, Module, Operation};
use quantize_base::error::{Result, error};

impl Module {
    /// Adds the functions of `other`. If it has a single entry point, that takes the name `stem`.
    pub fn link(&mut self, mut other: Module, stem: &str) -> Result<()> {
        let entries = other.public_entries(None)?;
        let mut renamed = HashMap::new();
        if let [only] = entries[..] {
            other.functions[only].visibility = Some("public".into());
            renamed.insert(other.functions[only].name.clone(), stem.to_owned());
        }
        for function in other.functions.iter().filter(|function| !function.is_public()) {
            let mut name = format!("{stem}.{}", function.name);
            while self.function(&name).is_some() {
                name.push('_');
            }
            renamed.insert(function.name.clone(), name);
        }
        for function in &mut other.functions {
            function.name = renamed.get(&function.name).unwrap_or(&function.name).clone();
            function.body_mut().walk_mut(&mut |op| rename_symbols(op, &renamed));
            if self.function(&function.name).is_some() {
                return Err(error!("two of the files give an entry point @{}", function.name.escape_debug())
                    .help("an entry point is named after its file, so give the files different names"));
            }
        }
        if self.functions.is_empty() {
            *self = other;
            return Ok(());
        }
        self.functions.extend(other.functions);
        other.globals.into_iter().try_for_each(|global| self.add_global(global))
    }

    fn add_global(&mut self, global: Operation) -> Result<()> {
        let name = global.attribute("sym_name");
        let twin = self.globals.iter().find(|own| name.is_some() && own.attribute("sym_name") == name);
        match twin {
            Some(twin) if (&twin.properties, &twin.attributes) == (&global.properties, &global.attributes) => {}
            None if global.results.is_empty() && global.regions.is_empty() => self.globals.push(global),
            _ => {
                let error = error!("the files do not agree on their top-level `{}`", global.name.escape_debug());
                return Err(error.help("export all entry points into one module"));
            }
        }
        Ok(())
    }
}

fn rename_symbols(op: &mut Operation, renamed: &HashMap<String, String>) {
    let mut pending: Vec<_> = op.properties.iter_mut().chain(op.attributes.iter_mut()).map(|entry| entry.1).collect();
    while let Some(attribute) = pending.pop() {
        match attribute {
            Attribute::Symbol(name) => *name = renamed.get(name).unwrap_or(name).clone(),
            Attribute::Array(items) => pending.extend(items),
            Attribute::Dictionary(fields) => pending.extend(fields.iter_mut().map(|entry| entry.1)),
            _ => {}
        }
    }
}
