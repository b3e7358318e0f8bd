//! Drops what spreads a model over several devices. Quantizing changes the tensors that it refers
//! to, and a runtime without Shardy could not even parse it.

use crate::ir::{Attribute, Attributes, Function, Module};

pub fn remove(function: &mut Function, module: &mut Module) {
    let strip = |attributes: &mut Attributes| {
        for name in ["sdy.sharding", "sdy.sharding_rule", "mhlo.sharding"] {
            attributes.remove(name);
        }
    };
    for attributes in function.argument_attributes.iter_mut().chain(&mut function.result_attributes) {
        strip(attributes);
    }
    function.body_mut().walk_mut(&mut |op| strip(&mut op.attributes));
    // Another public function may still name a mesh.
    if !module.functions.iter().any(Function::is_public) {
        module.globals.retain(|op| op.name != "sdy.mesh");
        if let Some(&Attribute::Integer(_, scalar)) = module.attributes.get("mhlo.num_partitions") {
            module.attributes.set("mhlo.num_partitions", Attribute::Integer(1, scalar));
        }
    }
}
