//! Writes graphs as a flatbuffer of `schemas/tflite.fbs`. It knows the format, and nothing of quantization.

mod codes;
mod options;
mod table;
pub mod versions;

use std::collections::HashMap;

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::products::I4;
use crate::error::{Result, error};
use crate::flag::{EXTERNAL_WEIGHTS, PRESET_W4A8, TARGET_IREE};
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::targets::nibbles::pack_nibbles;
use crate::targets::raise::graph::{Graph, Node, Port, Quantization, TensorId, TensorInfo};
use table::{Field, Offset, table};

const SCHEMA_VERSION: u32 = 3;

/// Kernels read constants in place, and a microcontroller's need them at multiples of this.
const ALIGNMENT: usize = 16;

/// A flatbuffer's offsets reach 2 GiB. The rest is left for the tables.
const MOST_BYTES: usize = (1 << 31) - (1 << 26);

/// The number of an element type, if LiteRT has it.
pub fn tensor_type(scalar: Scalar) -> Option<i8> {
    let types = [
        (Scalar::F32, 0),
        (Scalar::Float(FloatKind::F16), 1),
        (Scalar::I32, 2),
        (Scalar::unsigned(8), 3),
        (Scalar::I64, 4),
        (Scalar::Bool, 6),
        (Scalar::int(16), 7),
        (Scalar::I8, 9),
        (Scalar::unsigned(32), 15),
        (I4, 17),
    ];
    types.into_iter().find(|&(known, _)| known == scalar).map(|(_, number)| number)
}

pub fn write(graphs: &[Graph]) -> Result<Vec<u8>> {
    let mut writer = Writer::default();
    // Buffer 0 stands for none.
    writer.buffers.push(table(&mut writer.builder, &[]));
    let (mut subgraphs, mut signatures) = (Vec::new(), Vec::new());
    // The subgraphs of loops follow those of all signatures.
    writer.first_of_loops = graphs.len();
    for (number, graph) in graphs.iter().enumerate() {
        let numbers = number_tensors(graph);
        subgraphs.push(writer.subgraph(graph, &numbers)?);
        signatures.push(writer.signature(graph, number, &numbers));
        writer.first_of_loops += graph.subgraphs().count();
    }
    for graph in graphs.iter().flat_map(Graph::subgraphs) {
        subgraphs.push(writer.subgraph(graph, &number_tensors(graph))?);
    }
    Ok(writer.finish(&subgraphs, &signatures))
}

/// The place in the file of each tensor that the outputs need. The inputs come first.
fn number_tensors(graph: &Graph) -> HashMap<TensorId, i32> {
    let mut used: Vec<_> = graph.inputs.iter().map(|port| port.tensor).collect();
    for node in graph.live_nodes() {
        for tensor in node.inputs.iter().copied().chain(node.outputs()) {
            if let Quantization::Blocks { scales, .. } = graph.tensors[tensor].quantization {
                used.push(scales);
            }
            used.push(tensor);
        }
    }
    let mut numbers = HashMap::new();
    for tensor in used {
        let next = numbers.len() as i32;
        numbers.entry(tensor).or_insert(next);
    }
    numbers
}

/// Equal constants and lists are written once. A list of zero points takes twice the room of its scales.
#[derive(Default)]
struct Writer {
    builder: FlatBufferBuilder<'static>,
    buffers: Vec<Offset>,
    buffer_of_hash: HashMap<u128, u32>,
    integer_lists: HashMap<Vec<i32>, Offset>,
    zero_point_lists: HashMap<(i64, usize), Offset>,
    float_lists: HashMap<Vec<u32>, Offset>,
    /// Each with its version.
    operator_codes: Vec<(i32, i32)>,
    /// The number of the first subgraph that belongs to a loop of the graph being written.
    first_of_loops: usize,
}

impl Writer {
    fn subgraph(&mut self, graph: &Graph, numbers: &HashMap<TensorId, i32>) -> Result<Offset> {
        let mut used: Vec<_> = numbers.keys().copied().collect();
        used.sort_by_key(|tensor| numbers[tensor]);
        let mut tensors = Vec::new();
        for tensor in used {
            let port = graph.inputs.iter().chain(&graph.outputs).find(|port| port.tensor == tensor);
            let name = port.map_or_else(|| format!("t{}", numbers[&tensor]), |port| port.name.clone());
            tensors.push(self.tensor(&graph.tensors[tensor], &name, numbers)?);
        }
        let operators: Vec<_> = graph.live_nodes().iter().map(|node| self.operator(graph, node, numbers)).collect();
        let [inputs, outputs] = [&graph.inputs, &graph.outputs]
            .map(|ports| self.integers(ports.iter().map(|port| numbers[&port.tensor]).collect()));
        let fields = [self.tables(&tensors), inputs, outputs, self.tables(&operators), self.text(&graph.name)];
        Ok(table(&mut self.builder, &fields))
    }

    fn tensor(&mut self, tensor: &TensorInfo, name: &str, numbers: &HashMap<TensorId, i32>) -> Result<Offset> {
        let ty = tensor_type(tensor.scalar).ok_or_else(|| error!("LiteRT has no tensors of {}", tensor.scalar))?;
        let buffer = tensor.data.as_ref().map_or(Ok(0), |data| self.buffer(data))?;
        let shape = self.integers(tensor.shape.iter().map(|&size| size as i32).collect());
        let (name, quantization) = (self.text(name), self.quantization(&tensor.quantization, numbers));
        let mut fields = vec![shape, Field::Byte(ty), Field::Unsigned(buffer), name, quantization];
        if tensor.shape.is_empty() {
            // Without `has_rank`, an empty shape would be an unknown one.
            fields.extend([Field::Absent, Field::Absent, Field::Absent, Field::Flag(true)]);
        }
        Ok(table(&mut self.builder, &fields))
    }

    fn quantization(&mut self, quantization: &Quantization, numbers: &HashMap<TensorId, i32>) -> Field {
        const BLOCKWISE: i8 = 2;
        const NO_TENSOR: i32 = -1;
        let mut fields = [Field::Absent; 7];
        match quantization {
            Quantization::None => return Field::Absent,
            Quantization::Tensor(grid) => {
                (fields[2], fields[3]) = (self.floats(&[grid.scale]), self.zero_points(grid.zero_point, 1));
            }
            Quantization::Channels { axis, scales } => {
                (fields[2], fields[3]) = (self.floats(scales), self.zero_points(0, scales.len()));
                fields[6] = Field::size(*axis);
            }
            Quantization::Blocks { size, scales } => {
                let details = [Field::Integer(numbers[scales]), Field::Integer(NO_TENSOR), Field::size(*size)];
                (fields[4], fields[5]) = (Field::Byte(BLOCKWISE), Field::Offset(table(&mut self.builder, &details)));
            }
        }
        Field::Offset(table(&mut self.builder, &fields))
    }

    fn buffer(&mut self, data: &Tensor) -> Result<u32> {
        let packed = (data.scalar() == I4).then(|| pack_nibbles(data.data()));
        let bytes = packed.as_deref().map_or(data.data(), bytemuck::cast_slice);
        let hash = xxhash_rust::xxh3::xxh3_128(bytes);
        if let Some(&known) = self.buffer_of_hash.get(&hash) {
            return Ok(known);
        }
        if self.builder.unfinished_data().len() + bytes.len() > MOST_BYTES {
            return Err(error!("the weights take more than the 2 GB that a .tflite file holds")
                .help(format!("use {PRESET_W4A8}, or write MLIR for {TARGET_IREE} with {EXTERNAL_WEIGHTS}")));
        }
        self.pad_for(bytes.len());
        let vector = self.builder.create_vector(bytes).as_union_value();
        self.buffers.push(table(&mut self.builder, &[Field::Offset(vector)]));
        self.buffer_of_hash.insert(hash, self.buffers.len() as u32 - 1);
        Ok(self.buffers.len() as u32 - 1)
    }

    /// Makes the next `bytes` start at a multiple of [`ALIGNMENT`] from the end, where writing has begun.
    fn pad_for(&mut self, bytes: usize) {
        while !(self.builder.unfinished_data().len() + bytes).is_multiple_of(ALIGNMENT) {
            self.builder.push(0u8);
        }
    }

    fn operator(&mut self, graph: &Graph, node: &Node, numbers: &HashMap<TensorId, i32>) -> Offset {
        let code = (codes::of_operator(node.operator.opcode), versions::of(graph, node));
        let index = self.operator_codes.iter().position(|&known| known == code).unwrap_or(self.operator_codes.len());
        if index == self.operator_codes.len() {
            self.operator_codes.push(code);
        }
        let inputs = self.integers(node.inputs.iter().map(|input| numbers[input]).collect());
        let outputs = self.integers(node.outputs().map(|output| numbers[&output]).collect());
        let mut fields = vec![Field::Unsigned(index as u32), inputs, outputs];
        if let Some((kind, options)) = options::of(graph, node, self.first_of_loops) {
            fields.extend([Field::Byte(kind), Field::Offset(table(&mut self.builder, &options))]);
        }
        table(&mut self.builder, &fields)
    }

    fn signature(&mut self, graph: &Graph, subgraph: usize, numbers: &HashMap<TensorId, i32>) -> Offset {
        let mut ports = |ports: &[Port]| {
            let mut maps = Vec::new();
            for port in ports {
                let fields = [self.text(&port.name), Field::Unsigned(numbers[&port.tensor] as u32)];
                maps.push(table(&mut self.builder, &fields));
            }
            self.tables(&maps)
        };
        let (inputs, outputs) = (ports(&graph.inputs), ports(&graph.outputs));
        let fields = [inputs, outputs, self.text(&graph.name), Field::Absent, Field::Unsigned(subgraph as u32)];
        table(&mut self.builder, &fields)
    }

    fn finish(mut self, subgraphs: &[Offset], signatures: &[Offset]) -> Vec<u8> {
        /// The root's offset and the identifier.
        const HEADER_BYTES: usize = 8;
        let mut codes = Vec::new();
        for &(builtin, version) in &self.operator_codes {
            // Old runtimes read the first field, in which 127 points to the last.
            let short = Field::Byte(builtin.min(127) as i8);
            let fields = [short, Field::Absent, Field::Integer(version), Field::Integer(builtin)];
            codes.push(table(&mut self.builder, &fields));
        }
        let buffers = std::mem::take(&mut self.buffers);
        let fields = [
            Field::Unsigned(SCHEMA_VERSION),
            self.tables(&codes),
            self.tables(subgraphs),
            self.text("Written by quantize"),
            self.tables(&buffers),
            Field::Absent,
            Field::Absent,
            self.tables(signatures),
        ];
        let model = table(&mut self.builder, &fields);
        self.pad_for(HEADER_BYTES);
        self.builder.finish(model, Some("TFL3"));
        self.builder.finished_data().to_vec()
    }

    fn text(&mut self, text: &str) -> Field {
        Field::Offset(self.builder.create_shared_string(text).as_union_value())
    }

    fn tables(&mut self, tables: &[WIPOffset<UnionWIPOffset>]) -> Field {
        Field::Offset(self.builder.create_vector(tables).as_union_value())
    }

    fn floats(&mut self, numbers: &[f32]) -> Field {
        let list = self.float_lists.entry(numbers.iter().map(|number| number.to_bits()).collect());
        Field::Offset(*list.or_insert_with(|| self.builder.create_vector(numbers).as_union_value()))
    }

    fn integers(&mut self, numbers: Vec<i32>) -> Field {
        let list = self.integer_lists.entry(numbers);
        Field::Offset(*list.or_insert_with_key(|numbers| self.builder.create_vector(numbers).as_union_value()))
    }

    fn zero_points(&mut self, zero_point: i64, count: usize) -> Field {
        let list = self.zero_point_lists.entry((zero_point, count));
        Field::Offset(*list.or_insert_with(|| self.builder.create_vector(&vec![zero_point; count]).as_union_value()))
    }
}
