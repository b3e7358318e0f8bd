//! Turns an ONNX file into a module with one function, `@main`.

mod functions;
mod order;
mod scope;
mod storage;
mod tail;
mod upgrade;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use quantize_base::error::{Result, bail, error};
use quantize_base::limits::check_size;
use quantize_base::wording::printable;
use quantize_emitter::{Emitter, Facts, LONGEST_LIST};
use quantize_ir::{
    Attribute, Block, Builder, Function, Index, Location, LocationKind, Module, Operation, Type, Values, verify,
};

pub use scope::Scope;
pub use upgrade::{FLATTENS, NEWEST_OPSET};

use crate::Envelope;
use crate::proto::{Bytes, Dimension, GraphProto, Message, ModelProto, ValueInfoProto};
use storage::Storage;

/// After local functions are written out, and with a loop's body counted each time that it is read.
const MOST_NODES: usize = 1 << 20;

/// Of branches and loops in one another, and of functions that call one another.
const MOST_DEPTH: usize = 16;

const MOST_AXES: usize = 32;

/// Whether a file starts as ONNX files do: with their IR version, which is at least 3.
pub fn is_model(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 3..0x80, ..])
}

/// An ONNX file that has been decoded. Its weights are still where they were.
pub struct ModelFile {
    model: ModelProto,
    graph: GraphProto,
    path: Option<PathBuf>,
}

impl ModelFile {
    /// Only a file that has a `path` can have external data.
    pub fn decode(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        let damaged = |cause: String| {
            error!("this ONNX file is damaged or cut short").note(printable(&cause)).help("copy or export it again")
        };
        let mut model = ModelProto::decode(bytes).map_err(|cause| damaged(cause.to_string()))?;
        let graph = model.graph.take().ok_or_else(|| damaged("it has no graph".into()))?;
        Ok(Self { model, graph, path: path.map(Path::to_owned) })
    }

    /// The files that hold its external data, as far as they can be found.
    pub fn data_files(mut self) -> Vec<PathBuf> {
        // An unsound function is for the import to report.
        _ = functions::inline(&mut self.graph, &mut self.model);
        storage::data_files(&mut self.graph, self.path.as_deref())
    }

    /// `release` hears of each part of the file that has been copied, and is not needed again.
    pub fn import(self, release: &dyn Fn(&[u8])) -> Result<Module> {
        let Self { mut model, mut graph, path } = self;
        functions::inline(&mut graph, &mut model)?;
        upgrade::upgrade(&mut graph, &mut model)?;
        order::sort(&mut graph)?;
        tail::refuse_unknown_operators(&graph)?;
        let initializers = graph.initializer.iter().map(|tensor| &tensor.name).collect::<HashSet<_>>();
        graph.input.retain(|input| !initializers.contains(&input.name));

        let (mut values, mut facts) = (Values::default(), Facts::tracking_sizes());
        let mut e = Emitter { builder: Builder::new(&mut values), facts: &mut facts };
        let mut scope = Scope::new(Storage::new(&mut graph, path.as_deref(), release));
        let mut arguments = Vec::new();
        for input in &graph.input {
            scope.define(&input.name, *arguments.push_mut(e.values.add(type_of(input)?)));
        }
        let (results, tail) = tail::import_up_to_tail(&mut scope, &mut e, &graph)?;
        e.emit(Operation::new("func.return", &results.iter().map(|result| result.1).collect::<Vec<_>>(), &[]));

        let mut body = Block::new(arguments, e.builder.finish());
        body.argument_locations = graph.input.iter().map(|input| location(&input.name)).collect();
        let mut function = Function::new("main", body, values);
        let named = |(name, _): &(String, _)| [(Function::RESULT_NAME, Attribute::string(name))].into_iter().collect();
        function.result_attributes = results.iter().map(named).collect();
        tidy(&mut function);
        verify(&function)?;

        let GraphProto { name, doc_string, input, output, metadata_props, .. } = graph;
        let graph = GraphProto { name, doc_string, input, output, metadata_props, ..tail };
        model.training_info.clear();
        Envelope { model, graph }.attach_to(&mut function);
        Ok(Module { functions: vec![function], ..Module::default() })
    }
}

pub fn location(name: &str) -> Location {
    LocationKind::Name { name: name.as_bytes().into(), child: Location::UNKNOWN }.into()
}

fn type_of(input: &ValueInfoProto) -> Result<Type> {
    let name = printable(&input.name);
    let Some(scalar) = input.scalar() else {
        bail!("the input `{name}` is no tensor of numbers, which is not supported")
    };
    let Some(axes) = input.axes() else {
        return Err(error!("the input `{name}` has no shape")
            .help("export the model with a shape for every input; single sizes may stay open"));
    };
    let ty = Type::ranked(axes.iter().map(Dimension::size).collect(), scalar);
    check_type(&ty).map(|()| ty)
}

fn check_type(ty: &Type) -> Result<()> {
    let dims = ty.dims().unwrap_or_default();
    if dims.len() > MOST_AXES {
        bail!("a tensor has {} axes, which is past the limit of {MOST_AXES}", dims.len());
    }
    check_size(&dims.iter().flatten().copied().collect::<Vec<_>>(), 0)
}

/// Computes each size once, and lets a dequantize read the quantize before it.
fn tidy(function: &mut Function) {
    let index = Index::new(function);
    let is_bitcast = |op: &&Operation| op.stablehlo() == "bitcast_convert";
    let mut round_trips = HashMap::new();
    for op in function.operations().into_iter().filter(is_bitcast) {
        let inner = index.definition(op.operands[0]).filter(is_bitcast).map(|inner| inner.operands[0]);
        round_trips.extend(
            inner.filter(|&inner| index.ty(inner) == index.ty(op.results[0])).map(|inner| (op.results[0], inner)),
        );
    }
    function.replace_uses(&round_trips);
    function.remove_dead_code();
    function.merge_duplicates(|op, values| {
        let ty = &values[op.results[0]];
        ty.scalar().is_some_and(|scalar| scalar.is_integer())
            && ty.element_count().is_some_and(|count| count <= LONGEST_LIST)
    });
}
