//! Meshes and sharding attributes as marks that hold their text.

use crate::ir::{Attribute, Attributes, Module, Operation};
use crate::model::units::marks;

const SHARDINGS: [&str; 3] = ["sdy.sharding", "sdy.sharding_rule", "mhlo.sharding"];
const PARTITIONS: &str = "mhlo.num_partitions";

/// On the module: the attributes of each `sdy.mesh`.
const MESHES: &str = "quantize.meshes";

/// Returns whether there was anything to suspend.
pub fn suspend(module: &mut Module) -> bool {
    let meshes: Vec<_> = module.globals.extract_if(.., |op| op.name == "sdy.mesh").map(|op| as_mark(&op)).collect();
    let mut has_shardings = !meshes.is_empty();
    if has_shardings {
        module.attributes.set(MESHES, Attribute::Array(meshes));
    }
    each_dictionary(module, |attributes| {
        for name in SHARDINGS {
            if let Some(sharding) = attributes.remove(name) {
                attributes.set(&mark_for(name), as_text(&sharding));
                has_shardings = true;
            }
        }
    });
    if let Some(&Attribute::Integer(count @ 2.., scalar)) = module.attributes.get(PARTITIONS) {
        module.attributes.set(PARTITIONS, Attribute::Integer(1, scalar));
        module.attributes.set(&mark_for(PARTITIONS), Attribute::Integer(count, scalar));
    }
    has_shardings
}

pub fn wake(module: &mut Module) {
    if let Some(Attribute::Array(meshes)) = module.attributes.remove(MESHES) {
        let mesh = |fields| Operation { attributes: from_mark(fields), ..Operation::new("sdy.mesh", &[], &[]) };
        module.globals.splice(0..0, meshes.iter().filter_map(Attribute::as_fields).map(mesh));
    }
    each_dictionary(module, |attributes| {
        for name in SHARDINGS {
            if let Some(text) = attributes.remove(&mark_for(name)) {
                attributes.set(name, from_text(&text));
            }
        }
    });
    if let Some(count) = module.attributes.remove(&mark_for(PARTITIONS)) {
        module.attributes.set(PARTITIONS, count);
    }
}

fn mark_for(name: &str) -> String {
    format!("{}{name}", marks::PREFIX)
}

fn each_dictionary(module: &mut Module, mut visit: impl FnMut(&mut Attributes)) {
    for function in &mut module.functions {
        for attributes in function.argument_attributes.iter_mut().chain(&mut function.result_attributes) {
            visit(attributes);
        }
        function.body_mut().walk_mut(&mut |op| visit(&mut op.attributes));
    }
}

/// All the attributes of `op`, with Shardy's as text.
pub fn as_mark(op: &Operation) -> Attribute {
    let all = op.properties.iter().chain(op.attributes.iter());
    Attribute::Dictionary(all.map(|(name, value)| (name, as_text(value))).collect())
}

pub fn from_mark(fields: &Attributes) -> Attributes {
    fields.iter().map(|(name, value)| (name, from_text(value))).collect()
}

fn as_text(attribute: &Attribute) -> Attribute {
    match attribute {
        Attribute::Opaque(text) if text.starts_with("#sdy.") => Attribute::string(text),
        _ => attribute.clone(),
    }
}

fn from_text(attribute: &Attribute) -> Attribute {
    match attribute.as_str() {
        Some(text) if text.starts_with("#sdy.") => Attribute::Opaque(text.into()),
        _ => attribute.clone(),
    }
}
