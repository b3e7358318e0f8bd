//! Gives a module that was just parsed its constants back.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::decoder::{Decoded, Decoder};
use super::parameters::{declared_key, loaded_key};
use super::{DECODER_MARK, DIGEST_MARK, FILE_MARK, arguments, file};
use crate::data;
use crate::error::{Error, Result, error};
use crate::ir::{Attribute, Builder, Function, Module, Operation, Tensor, Value};
use crate::limits::check_size;
use crate::model::weight_bytes;

const PAIR_ADVICE: &str = "a module and its weights file are written together; copy both again, or write both again";

/// Where the weights of `module` are, if it was read from `path` and has a weights file.
pub fn weights_path(module: &Module, path: &Path) -> Option<PathBuf> {
    let name = module.attributes.get(FILE_MARK)?.as_str()?;
    let beside = |path: &Path| path.parent().unwrap_or(path).join(name);
    // The module may be a link to another folder.
    let beside_original = path.canonicalize().ok().map(|original| beside(&original));
    Some(beside_original.filter(|original| original.exists() && !beside(path).exists()).unwrap_or(beside(path)))
}

/// `path` is the module's own, unless it comes from memory.
pub fn restore(mut module: Module, path: Option<&Path>) -> Result<Module> {
    let tensors = read_weights(&mut module, path)?;
    let mut restorer = Restorer { decoders: take_decoders(&mut module)?, tensors, decoded: HashMap::new() };
    if restorer.decoders.is_empty() {
        return Ok(module);
    }
    module.globals.retain(|op| !declared_key(op).is_some_and(|key| restorer.tensors.contains_key(key)));
    for function in &mut module.functions {
        restorer.restore(function)?;
    }
    Ok(module)
}

fn read_weights(module: &mut Module, path: Option<&Path>) -> Result<BTreeMap<String, Tensor>> {
    let Some(name) = module.attributes.get(FILE_MARK).and_then(Attribute::as_str) else { return Ok(BTreeMap::new()) };
    let Some(path) = path.and_then(|path| weights_path(module, path)) else {
        return Err(error!("the module keeps its weights in {name:?}, which is found from the module's own path")
            .help("read it with `Module::open`"));
    };
    let size = path.metadata().map_err(|cause| {
        Error::io("read the module's weights from", &path, &cause)
            .help(format!("the module looks for {name:?} from its own folder; move the two files together"))
    })?;
    let arrays = data::read_arrays(&path.as_path().into()).map_err(|error| error.help(PAIR_ADVICE))?;
    let tensors = arrays.into_iter().collect();
    let digest = module.attributes.remove(DIGEST_MARK);
    if digest.is_some_and(|digest| digest.as_str() != Some(&file::digest(&tensors))) {
        return Err(error!("{} does not hold the weights of this module", path.display()).help(PAIR_ADVICE));
    }
    module.attributes.remove(FILE_MARK);
    module.stored_bytes = Some(weight_bytes(module) + size.len());
    Ok(tensors)
}

fn take_decoders(module: &mut Module) -> Result<HashMap<String, Decoder>> {
    let mut decoders = HashMap::new();
    for function in module.functions.extract_if(.., |function| function.attributes.get(DECODER_MARK).is_some()) {
        let Some(decoder) = function.attributes.get(DECODER_MARK).and_then(Decoder::from_attribute) else {
            return Err(error!("@{} unpacks weights in a way that is not known", function.name).help("update quantize"));
        };
        decoders.insert(function.name, decoder);
    }
    Ok(decoders)
}

struct Restorer {
    decoders: HashMap<String, Decoder>,
    tensors: BTreeMap<String, Tensor>,
    /// By decoder and the addresses of the tensors, which it keeps alive. Functions share the results.
    decoded: HashMap<(String, Vec<usize>), (Decoded, Vec<Tensor>)>,
}

impl Restorer {
    fn restore(&mut self, function: &mut Function) -> Result<()> {
        let packed = self.take_packed_tensors(function)?;
        function.rewrite(|builder, mut op| {
            if op.results.first().is_some_and(|result| packed.contains_key(result)) {
                return Ok(());
            }
            if self.is_decoder_call(&op) {
                return self.emit_constant(builder, op, &packed);
            }
            if op.name == "func.call" {
                op.operands.retain(|operand| !packed.contains_key(operand));
            }
            if op.operands.iter().any(|operand| packed.contains_key(operand)) {
                return Err(op.error("reads a packed weight without its decoder").help(PAIR_ADVICE));
            }
            builder.push(op);
            Ok(())
        })
    }

    fn is_decoder_call(&self, op: &Operation) -> bool {
        op.callee().is_some_and(|callee| self.decoders.contains_key(callee))
    }

    /// The leading arguments, which it removes, the loads, and the constants that decoders read.
    fn take_packed_tensors(&self, function: &mut Function) -> Result<HashMap<Value, Tensor>> {
        let mut packed = HashMap::new();
        for (argument, key) in arguments::remove(function) {
            let missing = || error!("the module's weights file has no tensor {key:?}").help(PAIR_ADVICE);
            packed.insert(argument, self.tensors.get(&key).ok_or_else(missing)?.clone());
        }
        let operations = function.operations();
        let read: HashSet<_> =
            operations.iter().filter(|op| self.is_decoder_call(op)).flat_map(|op| &op.operands).collect();
        for op in &operations {
            let Some(&result) = op.results.first().filter(|result| read.contains(result)) else { continue };
            if let Some(tensor) = loaded_key(op).and_then(|key| self.tensors.get(key)) {
                packed.insert(result, tensor.clone());
            } else if let Some(elements) = op.constant() {
                check_size(elements.shape(), elements.data().scalar().bytes()).map_err(|error| op.locate(error))?;
                packed.insert(result, elements.to_tensor());
            }
        }
        Ok(packed)
    }

    fn emit_constant(
        &mut self,
        builder: &mut Builder,
        mut call: Operation,
        packed: &HashMap<Value, Tensor>,
    ) -> Result<()> {
        let fits = |decoded: &Decoded| match call.results[..] {
            [result] if decoded.ty.quantized().is_some() => builder.values[result].dims() == decoded.ty.dims(),
            [result] => builder.values[result] == decoded.ty,
            _ => false,
        };
        let Some(Decoded { data, ty }) = self.decode(&call, packed).filter(fits) else {
            return Err(call.error("does not fit the weights that it unpacks").help(PAIR_ADVICE));
        };
        let dequantize = call.callee().and_then(|callee| self.decoders[callee].dequantize.as_ref());
        call.remove("callee");
        call.operands.clear();
        if let Some(dequantize) = dequantize {
            call.name = dequantize.op.clone().into();
            call.operands.push(builder.op_with("stablehlo.constant", &[], ty, [("value", data.into())]));
        } else {
            call.name = "stablehlo.constant".into();
            call.set("value", data.into());
        }
        builder.push(call);
        Ok(())
    }

    fn decode(&mut self, call: &Operation, packed: &HashMap<Value, Tensor>) -> Option<Decoded> {
        let tensors: Vec<_> =
            call.operands.iter().map(|operand| packed.get(operand).cloned()).collect::<Option<_>>()?;
        let (name, addresses) = (call.callee()?, tensors.iter().map(Tensor::address).collect());
        let (decoded, _) = match self.decoded.entry((name.to_owned(), addresses)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert((self.decoders[name].decode(&tensors)?, tensors)),
        };
        Some(decoded.clone())
    }
}
