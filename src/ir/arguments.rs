//! Turns arguments into constants, while the other arguments keep their names.

use super::{Attribute, Attributes, Elements, Function, Operation};

/// On an argument that has moved: its `argN` from before.
const KEY: &str = "quantize.key";

impl Function {
    /// `argN`, by the position that the argument had in the user's file.
    pub fn argument_key(&self, position: usize) -> String {
        let written = self.argument_attributes.get(position).and_then(|attributes| attributes.get(KEY)?.as_str());
        written.map_or_else(|| format!("arg{position}"), str::to_owned)
    }

    /// The names of the graph nodes that feed a TensorFlow function's arguments.
    pub fn input_nodes(&self) -> Vec<&str> {
        let nodes =
            self.attributes.get("tf.entry_function").and_then(|entry| entry.as_fields()?.get("inputs")?.as_str());
        nodes.map_or(Vec::new(), |nodes| nodes.split(',').collect())
    }

    /// Replaces the arguments at these positions by constants.
    pub fn bind_arguments(&mut self, bound: Vec<(usize, Elements)>) {
        if bound.is_empty() {
            return;
        }
        let kept: Vec<_> =
            (0..self.arguments().len()).filter(|&position| bound.iter().all(|(other, _)| *other != position)).collect();
        let attributes_of = |(new, &old): (usize, &usize)| {
            let mut attributes = self.argument_attributes.get(old).cloned().unwrap_or_default();
            if new != old {
                attributes.set(KEY, Attribute::string(&self.argument_key(old)));
            }
            attributes
        };
        self.argument_attributes = kept.iter().enumerate().map(attributes_of).collect::<Vec<Attributes>>();
        let nodes = self.input_nodes();
        let nodes = kept.iter().filter_map(|&old| nodes.get(old).copied()).collect::<Vec<_>>().join(",");
        if let Some((_, Attribute::Dictionary(entry))) =
            self.attributes.iter_mut().find(|(name, _)| *name == "tf.entry_function")
        {
            entry.set("inputs", Attribute::string(&nodes));
        }

        let body = &mut self.region.blocks[0];
        let constant = |(position, data): (usize, Elements)| {
            let value = body.arguments[position];
            self.values[value] = data.ty();
            let location = body.argument_locations.get(position).cloned().unwrap_or_default();
            Operation { location, ..Operation::new("stablehlo.constant", &[], &[value]) }
                .with("value", Attribute::Elements(data))
        };
        let constants: Vec<_> = bound.into_iter().map(constant).collect();
        body.operations.splice(0..0, constants);
        body.argument_locations = kept.iter().filter_map(|&old| body.argument_locations.get(old).cloned()).collect();
        body.arguments = kept.iter().map(|&old| body.arguments[old]).collect();
    }
}
