//! Turns arguments into constants, while the other arguments keep their names.

use super::{Attribute, Attributes, Elements, Function, Operation, Scalar};

/// On an argument that has moved: its `argN` from before.
const KEY: &str = "quantize.key";

/// On the `convert` of a checkpoint's half floats. With their constant, it stands for one constant of `f32`.
const WIDENS: &str = "quantize.widens";

impl Operation {
    pub fn widens_bound_weight(&self) -> bool {
        self.stablehlo() == "convert" && self.attribute(WIDENS).is_some()
    }
}

impl Function {
    /// On what has replaced an argument: that argument's sharding.
    pub const BOUND_SHARDING: &str = "quantize.bound_sharding";

    /// On a result: its name, where the exporter has no attribute of its own for that.
    pub const RESULT_NAME: &str = "quantize.name";

    /// `argN`, by the position that the argument had in the user's file.
    pub fn argument_key(&self, position: usize) -> String {
        let written = self.argument_attributes.get(position).and_then(|attributes| attributes.get(KEY)?.as_str());
        written.map_or_else(|| format!("arg{position}"), str::to_owned)
    }

    /// What the exporter calls a result.
    pub fn result_name(&self, position: usize) -> Option<&str> {
        let attributes = self.result_attributes.get(position)?;
        if let Some(name) = attributes.get(Self::RESULT_NAME) {
            return name.as_str();
        }
        let name = match attributes.get("tf_saved_model.index_path").or(attributes.get("jax.result_info"))? {
            Attribute::Array(path) => path.last()?.as_str()?,
            other => other.as_str()?,
        };
        // JAX writes the path into its results, such as `result['logits']`.
        let key = name.trim_start_matches("result").strip_prefix("['").and_then(|key| key.strip_suffix("']"));
        Some(key.filter(|key| !key.contains('\'')).unwrap_or(name)).filter(|name| !name.is_empty())
    }

    /// The names of the graph nodes that feed a TensorFlow function's arguments.
    pub fn input_nodes(&self) -> Vec<&str> {
        let nodes =
            self.attributes.get("tf.entry_function").and_then(|entry| entry.as_fields()?.get("inputs")?.as_str());
        nodes.map_or(Vec::new(), |nodes| nodes.split(',').collect())
    }

    /// Replaces the arguments at these positions by constants. Half floats for an `f32` argument stay as they are,
    /// and are converted.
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
        let kept_attributes = kept.iter().enumerate().map(attributes_of).collect::<Vec<Attributes>>();
        let all_attributes = std::mem::replace(&mut self.argument_attributes, kept_attributes);
        let nodes = self.input_nodes();
        let nodes = kept.iter().filter_map(|&old| nodes.get(old).copied()).collect::<Vec<_>>().join(",");
        if let Some((_, Attribute::Dictionary(entry))) =
            self.attributes.iter_mut().find(|(name, _)| *name == "tf.entry_function")
        {
            entry.set("inputs", Attribute::string(&nodes));
        }

        let body = &mut self.region.blocks[0];
        let mut constants = Vec::new();
        for (position, data) in bound {
            let argument = body.arguments[position];
            let location = body.argument_locations.get(position).cloned().unwrap_or_default();
            let located = |op: Operation| Operation { location: location.clone(), ..op };
            let is_narrow = data.data().scalar().is_half() && self.values[argument].scalar() == Some(Scalar::F32);
            let stored = if is_narrow { self.values.add(data.ty()) } else { argument };
            self.values[argument] = if is_narrow { data.ty().with_element(Scalar::F32) } else { data.ty() };

            let constant = Operation::new("stablehlo.constant", &[], &[stored]);
            constants.push(located(constant.with("value", Attribute::Elements(data))));
            if is_narrow {
                let mut convert = Operation::new("stablehlo.convert", &[stored], &[argument]);
                convert.set(WIDENS, Attribute::Bool(true));
                constants.push(located(convert));
            }
            let sharding =
                all_attributes.get(position).and_then(|own| own.get("sdy.sharding").or(own.get("mhlo.sharding")));
            if let (Some(sharding), Some(last)) = (sharding, constants.last_mut()) {
                last.set(Self::BOUND_SHARDING, sharding.clone());
            }
        }
        body.operations.splice(0..0, constants);
        body.argument_locations = kept.iter().filter_map(|&old| body.argument_locations.get(old).cloned()).collect();
        body.arguments = kept.iter().map(|&old| body.arguments[old]).collect();
    }
}
