//! Replaces a finished module's constants by calls of decoders.

use std::collections::{HashMap, HashSet};

use super::decoder::{Decoder, Dequantize};
use super::file::WeightsFile;
use super::groups::{Grouping, Groupings};
use super::packing::{Layout, Packing};
use super::{DIGEST_MARK, FILE_MARK, arguments, parameters};
use crate::error::Result;
use crate::flag::EXTERNAL_WEIGHTS;
use crate::ir::{
    Attribute, Builder, Elements, Function, Granularity, Index, Module, Operation, QuantizedType, Scalar, Tensor, Type,
    Value,
};
use crate::model::units::marks;
use crate::model::weight_bytes;
use crate::solve::Fractions;

/// A smaller constant takes less room where it is, and may be a list of sizes that must stay one.
const FEWEST_ELEMENTS: usize = 32;

/// How a module gets at the tensors of its weights file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Arguments,
    IreeParameters,
}

/// The bytes that the weights of a quantized module take once deployed. A type cannot state every width, nor that
/// scales are fractions, so a module that has such types is counted as [`pack_in_place`] leaves it.
pub fn deployed_bytes(module: &Module) -> Result<u64> {
    let has_odd_width = |op: &Operation| {
        let bits = op.attribute(marks::BITS).and_then(Attribute::as_axes);
        bits.is_some_and(|bits| !matches!(bits.first(), Some(4 | 8)))
    };
    let hides_its_size =
        |function: &Function| function.operations().iter().any(|op| op.quant() == "dcast" || has_odd_width(op));
    if module.stored_bytes.is_some() || !module.functions.iter().any(hides_its_size) {
        return Ok(weight_bytes(module));
    }
    let (mut rest, mut packed_bytes) = (module.clone(), 0);
    carry_out(&mut rest, plans_in_place(module)?, |builder, plan| {
        packed_bytes += plan.decoder.layouts.iter().map(Layout::bytes).sum::<usize>();
        let placeholder =
            |layout: &Layout| Elements::splat(&layout.packed_shape(), Tensor::zeros(layout.packed_scalar(), &[]));
        plan.decoder.layouts.iter().map(|layout| builder.constant(placeholder(layout))).collect()
    })?;
    rest.functions.truncate(module.functions.len());
    Ok(weight_bytes(&rest) + packed_bytes as u64)
}

/// The bytes that [`store_outside`] would give the weights.
pub fn size_outside(mut module: Module) -> Result<u64> {
    store_outside(&mut module, "", Access::IreeParameters)?;
    Ok(weight_bytes(&module))
}

/// Moves the weights to a file that the module calls `name`. Only scales of groups that are no fractions are rounded,
/// and those of quantized types become the `f32` numbers that they are computed with.
pub fn store_outside(module: &mut Module, name: &str, access: Access) -> Result<WeightsFile> {
    let (groups, mut file) = (Groupings::find(module)?, WeightsFile::default());
    let plans = plan(module, |index, op| {
        let mut plan = Plan::of(index, op)?;
        if !plan.take_fractions(index, op, &groups) {
            plan.round_scales(index, op, &groups);
        }
        Some(plan)
    });
    // Numbers of one length sort as they count.
    let digits = plans.iter().map(HashMap::len).sum::<usize>().to_string().len();
    let mut count = 0;
    carry_out(module, plans, |builder, plan| {
        let mut operands = Vec::new();
        let roles: &[_] =
            if plan.decoder.dequantize.is_some() { &[".codes", ".scales", ".zero_points"] } else { &[""] };
        let roles = roles[..plan.decoder.parts()].iter().chain(&[".units"]);
        for ((tensor, layout), role) in plan.tensors.iter().zip(&plan.decoder.layouts).zip(roles) {
            let (key, ty) = file.add(format!("w{count:0digits$}{role}"), tensor.clone(), layout);
            operands.push(parameters::emit_load(builder, &key, ty));
        }
        count += 1;
        operands
    })?;
    refuse_quantized_constants(module)?;

    match access {
        Access::Arguments => arguments::replace_loads(module, &file.types())?,
        Access::IreeParameters => parameters::declare(module, file.types()),
    }
    module.attributes.set(FILE_MARK, Attribute::string(name));
    module.attributes.set(DIGEST_MARK, Attribute::string(&file.digest()));
    module.stored_bytes = Some(weight_bytes(module) + file.size());
    Ok(file)
}

/// Packs a quantized module's narrow constants where they are, since MLIR gives each code a byte. It loses nothing.
/// Consumers of the qdq form look for `uniform_dequantize`, so its constants stay.
pub fn pack_in_place(module: &mut Module) -> Result<()> {
    carry_out(module, plans_in_place(module)?, |builder, plan| {
        let parts = plan.tensors.iter().zip(&plan.decoder.layouts);
        parts.map(|(tensor, layout)| builder.constant(layout.pack(tensor))).collect()
    })
}

fn plans_in_place(module: &Module) -> Result<Vec<HashMap<Value, Plan>>> {
    let has_units = |function: &Function| function.operations().iter().any(|op| op.attribute(marks::BITS).is_some());
    if !module.functions.iter().any(has_units) {
        return Ok(Vec::new());
    }
    let groups = Groupings::find(module)?;
    Ok(plan(module, |index, op| {
        let mut plan = Plan::of(index, op).filter(|_| op.stablehlo() != "uniform_dequantize")?;
        let has_fractions = plan.take_fractions(index, op, &groups);
        (has_fractions || plan.decoder.layouts[0].packing.is_narrow()).then_some(plan)
    }))
}

/// How one constant is stored.
struct Plan {
    decoder: Decoder,
    /// One for each layout, not yet packed.
    tensors: Vec<Tensor>,
}

impl Plan {
    /// For a plain constant, or the dequantize op of a quantized one. It loses nothing.
    fn of(index: &Index, op: &Operation) -> Option<Self> {
        let (constant, quantized) = match (&op.operands[..], &op.results[..]) {
            (&[codes], [_]) if op.is_dequantize() => (index.definition(codes)?, Some(index.ty(codes).quantized()?)),
            ([], [_]) => (op, None),
            _ => return None,
        };
        index.ty(op.results[0]).scalar()?;
        let data = constant.constant()?.data();
        if !is_worth_storing(data) {
            return None;
        }
        let decoder = Decoder { layouts: Vec::new(), dequantize: None, has_fractions: false };
        let mut plan = Self { decoder, tensors: Vec::new() };
        plan.add(data.clone(), Packing::lossless(data)?);
        if let Some(ty) = quantized {
            plan.add_parameters(&op.name, ty)?;
        }
        Some(plan)
    }

    fn add(&mut self, tensor: Tensor, packing: Packing) {
        self.decoder.layouts.push(Layout::of(&tensor, packing));
        self.tensors.push(tensor);
    }

    fn add_parameters(&mut self, dequantize: &str, ty: &QuantizedType) -> Option<()> {
        let (axis, shape) = match ty.granularity {
            Granularity::Tensor => (None, Vec::new()),
            Granularity::Axis(axis) => (Some(axis), vec![ty.scales.len()]),
            Granularity::Blocks { .. } => return None,
        };
        let are_single = ty.scales.iter().all(|&scale| f64::from(scale as f32) == scale);
        let scalar = if are_single { Scalar::F32 } else { Scalar::F64 };
        self.add(Tensor::from_numbers(scalar, &shape, ty.scales.iter().copied()), Packing::Whole);
        if ty.zero_points.iter().any(|&zero_point| zero_point != 0) {
            let bits = ty.zero_points.iter().map(|zero_point| zero_point.cast_unsigned());
            let zero_points = Tensor::from_bits(ty.storage.scalar, &shape, bits);
            let packing = Packing::lossless(&zero_points)?;
            self.add(zero_points, packing);
        }
        let pattern = QuantizedType {
            granularity: Granularity::Tensor,
            scales: vec![1.0].into(),
            zero_points: vec![0].into(),
            ..*ty
        };
        self.decoder.dequantize = Some(Dequantize { op: dequantize.to_owned(), pattern, axis });
        Some(())
    }

    /// `None` unless it holds the scales of groups.
    fn grouping(&self, index: &Index, op: &Operation, groups: &Groupings) -> Option<Grouping> {
        match op.operands.first().and_then(|&codes| index.ty(codes).quantized()) {
            Some(ty) => groups.of_type(ty),
            None => groups.of_constant(&self.tensors[0]).filter(|_| self.tensors[0].scalar() == Scalar::F32),
        }
    }

    /// Stores scales as the fractions that they are. False if they are none.
    fn take_fractions(&mut self, index: &Index, op: &Operation, groups: &Groupings) -> bool {
        let Some(Grouping { channels, may_be_fractions: true }) = self.grouping(index, op, groups) else {
            return false;
        };
        let part = self.decoder.part_of_scales();
        let scales = &self.tensors[part];
        let found = Fractions::of(&scales.numbers().collect::<Vec<_>>(), channels);
        let Some(Fractions { units, fractions }) = found.filter(|_| scales.scalar() == Scalar::F32) else {
            return false;
        };
        let fractions = Tensor::from_vec(Scalar::int(16), scales.shape(), fractions);
        self.decoder.layouts[part] = Layout::of(&fractions, Packing::lossless(&fractions).unwrap_or(Packing::Whole));
        self.tensors[part] = fractions;
        self.add(Tensor::new(&[channels], units), Packing::Whole);
        self.decoder.has_fractions = true;
        true
    }

    fn round_scales(&mut self, index: &Index, op: &Operation, groups: &Groupings) {
        let (is_grouped, part) = (self.grouping(index, op, groups).is_some(), self.decoder.part_of_scales());
        if !is_grouped && self.decoder.dequantize.is_none() {
            return;
        }
        let scales = self.tensors[part].clone().widened();
        let packing = if is_grouped { Packing::of_group_scales(scales.data()) } else { Packing::Whole };
        self.decoder.layouts[part] = Layout::of(&scales, packing);
        self.tensors[part] = scales;
    }
}

/// Elements that are all the same are written as one.
fn is_worth_storing(data: &Tensor) -> bool {
    data.len() >= FEWEST_ELEMENTS && (1..data.len()).any(|index| data.bits_at(index) != data.bits_at(0))
}

/// For each function, the plans by the value that each stands for.
fn plan(module: &Module, plan_of: impl Fn(&Index, &Operation) -> Option<Plan>) -> Vec<HashMap<Value, Plan>> {
    let fixed = functions_with_fixed_signatures(module);
    let mut plans = Vec::new();
    for function in &module.functions {
        let index = Index::new(function);
        let operations = if fixed.contains(&function.name) { Vec::new() } else { function.operations() };
        plans.push(operations.iter().filter_map(|op| Some((*op.results.first()?, plan_of(&index, op)?))).collect());
    }
    plans
}

/// What composites and custom calls run can take no further arguments.
fn functions_with_fixed_signatures(module: &Module) -> HashSet<String> {
    let mut roots = Vec::new();
    for op in module.functions.iter().flat_map(Function::operations) {
        roots.extend(op.callee().filter(|_| op.name != "func.call"));
        if let Some(Attribute::Array(callees)) = op.attribute("called_computations") {
            roots.extend(callees.iter().filter_map(Attribute::as_str));
        }
    }
    let mut reached = Module { functions: module.functions.clone(), ..Module::default() };
    reached.retain_reachable(&roots);
    reached.functions.into_iter().map(|function| function.name).collect()
}

/// `emit_tensors` gives the operands of a plan's decoder.
fn carry_out(
    module: &mut Module,
    plans: Vec<HashMap<Value, Plan>>,
    mut emit_tensors: impl FnMut(&mut Builder, &Plan) -> Vec<Value>,
) -> Result<()> {
    let mut decoders = Decoders::default();
    for (function, mut plans) in module.functions.iter_mut().zip(plans) {
        if plans.is_empty() {
            continue;
        }
        function.rewrite(|builder, mut op| {
            if let Some(plan) = op.results.first().and_then(|result| plans.remove(result)) {
                op.operands = emit_tensors(builder, &plan);
                let types = op.operands.iter().map(|&operand| builder.ty(operand)).collect();
                let result = builder.values[op.results[0]].scalar().unwrap_or(Scalar::F32);
                op.name = "func.call".into();
                op.remove("value");
                op.set("callee", Attribute::Symbol(decoders.name_of((plan.decoder, types, result))));
            }
            builder.push(op);
            Ok(())
        })?;
        function.remove_dead_code();
    }
    module.functions.extend(decoders.functions);
    Ok(())
}

/// Constants of one type and packing share a decoder.
#[derive(Default)]
struct Decoders {
    signatures: Vec<(Decoder, Vec<Type>, Scalar)>,
    functions: Vec<Function>,
}

impl Decoders {
    fn name_of(&mut self, signature: (Decoder, Vec<Type>, Scalar)) -> String {
        if let Some(known) = self.signatures.iter().position(|known| *known == signature) {
            return self.functions[known].name.clone();
        }
        let (name, (decoder, arguments, result)) = (format!("quantize.decode{}", self.functions.len()), &signature);
        self.functions.push(decoder.function(&name, arguments, *result));
        self.signatures.push(signature);
        name
    }
}

fn refuse_quantized_constants(module: &Module) -> Result<()> {
    for function in &module.functions {
        for op in function.operations() {
            let is_large = op.constant().is_some_and(|elements| is_worth_storing(elements.data()));
            if is_large && op.results.iter().any(|&result| function.values[result].quantized().is_some()) {
                let error = op.error("cannot leave the module, since its readers need the scales in its type");
                return Err(error.help(format!("leave out {EXTERNAL_WEIGHTS}, or start from the qcast form")));
            }
        }
    }
    Ok(())
}
