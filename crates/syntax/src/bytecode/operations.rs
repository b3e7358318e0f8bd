//! The IR section: operations, blocks and regions.

use super::bytes::{Bytes, damaged, entry};
use super::file::{File, OperationName};
use super::tables::Tables;
use super::vhlo;
use crate::assemble::{check_names, function_from, take_header};
use crate::known::{self, Layout};
use crate::parser::{MAX_DEPTH, Release};
use quantize_base::error::{Result, bail};
use quantize_ir::{Attribute, Attributes, Block, Location, Module, Operation, Region, Tensor, Type, Value, Values};

// The parts that an operation's encoding has.
pub const ATTRIBUTES: u8 = 0x01;
pub const RESULTS: u8 = 0x02;
pub const OPERANDS: u8 = 0x04;
pub const SUCCESSORS: u8 = 0x08;
pub const REGIONS: u8 = 0x10;
const USE_ORDER: u8 = 0x20;
pub const PROPERTIES: u8 = 0x40;

struct Reader<'a> {
    tables: Tables<'a>,
    module: Module,
    values: Values,
    /// Values by their number. Each open region has a stretch, which it fills from the front.
    numbered: Vec<Option<Value>>,
    next_number: usize,
    /// How many operations enclose the one being read.
    depth: usize,
}

pub fn read_module(file: &File, release: Release) -> Result<Module> {
    let mut reader = Reader {
        tables: Tables::new(file, release),
        module: Module::default(),
        values: Values::default(),
        numbered: Vec::new(),
        next_number: 0,
        depth: 0,
    };
    let top = reader.block(&mut file.operations.clone())?;
    let mut module = Module { global_values: reader.values, ..reader.module };
    for mut op in top.operations {
        if op.name == "builtin.module" {
            module.globals.extend(op.blocks_mut().flat_map(|block| std::mem::take(&mut block.operations)));
            take_header(&mut module, op);
        } else {
            module.globals.push(op);
        }
    }
    check_names(&module)?;
    Ok(module)
}

impl Reader<'_> {
    fn block(&mut self, bytes: &mut Bytes) -> Result<Block> {
        let (count, has_arguments) = bytes.flagged()?;
        let mut block = Block::default();
        if has_arguments {
            block.arguments = bytes.list(|bytes| {
                let (ty, has_location) = bytes.flagged()?;
                block.argument_locations.push(if has_location {
                    self.tables.location(bytes)?
                } else {
                    Location::UNKNOWN
                });
                let ty = self.tables.type_at(ty)?;
                self.define(ty)
            })?;
            if bytes.byte()? != 0 {
                skip_use_order(bytes, block.arguments.len())?;
            }
        }
        for _ in 0..count {
            block.operations.extend(self.operation(bytes)?);
        }
        Ok(block)
    }

    fn define(&mut self, ty: Type) -> Result<Value> {
        let value = self.values.add(ty);
        *self.numbered.get_mut(self.next_number).ok_or_else(|| damaged("a region has too many values"))? = Some(value);
        self.next_number += 1;
        Ok(value)
    }

    /// Gives `None` for an operation that its block does not keep.
    fn operation(&mut self, bytes: &mut Bytes) -> Result<Option<Operation>> {
        let stored = entry(&self.tables.file.operation_names, bytes.index()?)?;
        let parts = bytes.byte()?;
        let has = |part| parts & part != 0;
        let original = vhlo::original_of(&stored.name);
        if original.is_some() && known::is_from_unknown_release(&stored.name) {
            bail!("the operation `{}` is not known", stored.name.escape_debug());
        }
        let name = original.as_ref().unwrap_or(&stored.name).clone();
        let mut op = Operation { name: name.into(), location: self.tables.location(bytes)?, ..Operation::default() };
        if has(ATTRIBUTES) {
            op.attributes = fields_of(self.tables.attribute(bytes)?)?;
        }
        if has(PROPERTIES) {
            op.properties = self.properties(stored, *entry(&self.tables.file.properties, bytes.index()?)?)?;
        }
        if original.is_some() {
            vhlo::restore(&mut op)?;
        }
        if has(RESULTS) {
            op.results = bytes.list(|bytes| self.tables.ty(bytes).and_then(|ty| self.define(ty)))?;
        }
        if has(OPERANDS) {
            let defined = |value: &Option<Value>| value.filter(|value| !op.results.contains(value));
            op.operands = bytes.list(|bytes| {
                defined(entry(&self.numbered, bytes.index()?)?)
                    .ok_or_else(|| damaged("a value is used before its definition"))
            })?;
        }
        if has(SUCCESSORS) {
            op.successors = bytes.list(Bytes::index)?;
        }
        if has(USE_ORDER) {
            skip_use_order(bytes, op.results.len())?;
        }
        if op.name == "func.func" && self.depth <= 1 {
            return self.function(op, has(REGIONS).then_some(bytes));
        }
        if has(REGIONS) {
            op.regions = self.regions(bytes)?;
        }
        // These casts join VHLO's types to those of other dialects, and here both are the same.
        if let ("builtin.unrealized_conversion_cast", &[operand], &[result]) =
            (&*op.name, &op.operands[..], &op.results[..])
            && self.values[operand] == self.values[result]
        {
            self.numbered[self.next_number - 1] = Some(operand);
            return Ok(None);
        }
        Ok(Some(op))
    }

    /// Adds a function with a body to the module, and gives a declaration back.
    fn function(&mut self, mut op: Operation, regions: Option<&mut Bytes>) -> Result<Option<Operation>> {
        let outer = (std::mem::take(&mut self.values), std::mem::take(&mut self.numbered));
        op.regions = regions.map_or(Ok(Vec::new()), |bytes| self.regions(bytes))?;
        let values = std::mem::take(&mut self.values);
        (self.values, self.numbered) = outer;
        if op.blocks().next().is_none() {
            return Ok(Some(op));
        }
        for last in op.blocks_mut().filter_map(|block| block.operations.last_mut()) {
            if last.name == "stablehlo.return" {
                last.name = "func.return".into();
            }
        }
        self.module.functions.push(function_from(op, values)?);
        Ok(None)
    }

    fn properties(&mut self, op: &OperationName, mut bytes: Bytes) -> Result<Attributes> {
        if !op.is_registered {
            return fields_of(self.tables.attribute(&mut bytes)?);
        }
        let mut counted = bytes;
        let count = std::iter::from_fn(|| counted.unsigned().ok()).count();
        let fits = |layout: &&Layout| {
            if layout.segments.is_empty() { layout.properties.len() == count } else { layout.properties.len() < count }
        };
        let Some(layout) = known::layouts_of(&op.name).iter().find(fits) else {
            bail!("`{}` cannot be read from bytecode, which does not name its attributes", op.name.escape_debug());
        };

        let mut fields = Attributes::default();
        for property in &layout.properties {
            if !property.is_optional {
                fields.set(property.name, self.tables.attribute(&mut bytes)?);
            } else if let Some(value) = self.tables.optional_attribute(&mut bytes)? {
                fields.set(property.name, value);
            }
        }
        for name in &layout.segments {
            fields.set(name, segment_sizes(&mut bytes)?);
        }
        Ok(fields)
    }

    fn regions(&mut self, bytes: &mut Bytes) -> Result<Vec<Region>> {
        if self.depth >= MAX_DEPTH {
            return Err(damaged("its regions are nested too deeply"));
        }
        let (count, is_isolated) = bytes.flagged()?;
        let mut section = is_isolated.then(|| bytes.section()).transpose()?;
        let bytes = section.as_mut().map_or(bytes, |(_, content)| content);
        let hidden = is_isolated.then(|| std::mem::take(&mut self.numbered));
        self.depth += 1;
        let regions = (0..count).map(|_| self.region(bytes)).collect();
        self.depth -= 1;
        if let Some(numbered) = hidden {
            self.numbered = numbered;
        }
        regions
    }

    fn region(&mut self, bytes: &mut Bytes) -> Result<Region> {
        let block_count = bytes.index()?;
        let value_count = if block_count == 0 { 0 } else { bytes.index()? };
        let first = self.numbered.len();
        let outer_number = std::mem::replace(&mut self.next_number, first);
        // Each value takes at least a byte.
        self.numbered.resize(first + value_count.min(bytes.rest.len()), None);
        let blocks = (0..block_count).map(|_| self.block(bytes)).collect::<Result<Vec<_>>>()?;
        self.numbered.truncate(first);
        self.next_number = outer_number;
        for &successor in blocks.iter().flat_map(|block| &block.operations).flat_map(|op| &op.successors) {
            entry(&blocks, successor)?;
        }
        Ok(Region { blocks })
    }
}

fn fields_of(attribute: Attribute) -> Result<Attributes> {
    if let Attribute::Dictionary(fields) = attribute { Ok(fields) } else { Err(damaged("expected a dictionary")) }
}

/// How many operands or results each group has.
fn segment_sizes(bytes: &mut Bytes) -> Result<Attribute> {
    let (count, is_sparse) = bytes.flagged()?;
    if is_sparse {
        bail!("an operation leaves some of its groups of operands empty, which cannot be read from bytecode");
    }
    let sizes = (0..count).map(|_| Ok(bytes.unsigned()? as i32)).collect::<Result<Vec<_>>>()?;
    Ok(Attribute::DenseArray(Tensor::new(&[count], sizes)))
}

/// The order of each value's uses matters only inside MLIR.
fn skip_use_order(bytes: &mut Bytes, values: usize) -> Result<()> {
    let ordered = if values > 1 { bytes.index()? } else { 1 };
    for _ in 0..ordered {
        if values > 1 {
            bytes.index()?;
        }
        for _ in 0..bytes.flagged()?.0 {
            bytes.index()?;
        }
    }
    Ok(())
}
