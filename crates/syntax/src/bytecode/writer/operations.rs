//! Encodes the IR section.
//!
//! Plain bytecode lists an operation's properties by name among its other attributes. MLIR takes them
//! from there in any release, whereas their own encoding changes from one to the next.

use super::Flavor::{self, Plain, Portable};
use super::buffer::Buffer;
use super::tables::Tables;
use crate::bytecode::operations::{ATTRIBUTES, OPERANDS, PROPERTIES, REGIONS, RESULTS, SUCCESSORS};
use quantize_ir::{
    Attribute, Attributes, Block, Function, FunctionType, Module, Operation, Region, Type, Value, Values,
};

pub const SECTION: u8 = 4;

pub fn encode(module: &Module, flavor: Flavor, tables: &mut Tables) -> Option<Buffer> {
    let mut body = Buffer::default();
    let mut encoder = Encoder::new(tables, flavor, &module.global_values);
    let globals = Block::new(Vec::new(), module.globals.clone());
    let value_count = encoder.number_values(std::slice::from_ref(&globals));
    body.index(1).index(value_count).flagged(module.globals.len() + module.functions.len(), false);
    for op in &module.globals {
        encoder.operation(op, &mut body)?;
    }
    for function in &module.functions {
        Encoder::new(tables, flavor, &function.values).function(function, &mut body)?;
    }

    // The module's own operation is builtin in a portable artifact too.
    let mut op = Operation { location: module.location.clone(), ..Operation::new("builtin.module", &[], &[]) };
    op.attributes = module.attributes.clone();
    if let Some(name) = &module.name {
        op.set("sym_name", Attribute::string(name));
    }
    let mut section = Buffer::default();
    section.flagged(1, false);
    Encoder::new(tables, Plain, &module.global_values).isolated(&op, body, &mut section)?;
    Some(section)
}

struct Encoder<'a> {
    tables: &'a mut Tables,
    flavor: Flavor,
    values: &'a Values,
    /// By value. A region numbers all its own values before those of the regions in it.
    numbers: Vec<Option<usize>>,
    next_number: usize,
}

impl<'a> Encoder<'a> {
    fn new(tables: &'a mut Tables, flavor: Flavor, values: &'a Values) -> Self {
        Self { tables, flavor, values, numbers: vec![None; values.len()], next_number: 0 }
    }

    fn function(&mut self, function: &Function, out: &mut Buffer) -> Option<()> {
        let dictionaries = |given: &[Attributes], count: usize| {
            let all =
                (0..count).map(|position| Attribute::Dictionary(given.get(position).cloned().unwrap_or_default()));
            given.iter().any(|attributes| !attributes.is_empty()).then(|| Attribute::Array(all.collect()))
        };
        let inputs: Vec<_> = function.arguments().iter().map(|&argument| self.values[argument].clone()).collect();
        let properties = [
            ("arg_attrs", dictionaries(&function.argument_attributes, inputs.len())),
            ("res_attrs", dictionaries(&function.result_attributes, function.result_types.len())),
            ("sym_visibility", function.visibility.as_deref().map(Attribute::string)),
        ];
        let ty = Type::Function(Box::new(FunctionType { inputs, results: function.result_types.clone() }));
        let mut op = Operation { location: function.location.clone(), ..Operation::new("func.func", &[], &[]) };
        op.properties = properties.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        op.attributes = function.attributes.clone();
        let op = op.with("sym_name", Attribute::string(&function.name)).with("function_type", Attribute::Type(ty));

        let mut body = Buffer::default();
        self.region(&function.region, &mut body)?;
        self.isolated(&op, body, out)
    }

    /// An operation whose one `region` sees no outer value.
    fn isolated(&mut self, op: &Operation, region: Buffer, out: &mut Buffer) -> Option<()> {
        self.all_but_regions(op, true, out)?;
        out.flagged(1, true).section(SECTION, region);
        Some(())
    }

    fn operation(&mut self, op: &Operation, out: &mut Buffer) -> Option<()> {
        self.all_but_regions(op, !op.regions.is_empty(), out)?;
        if !op.regions.is_empty() {
            out.flagged(op.regions.len(), false);
        }
        for region in &op.regions {
            self.region(region, out)?;
        }
        Some(())
    }

    fn all_but_regions(&mut self, op: &Operation, has_regions: bool, out: &mut Buffer) -> Option<()> {
        let (name, attributes, properties) = match self.flavor {
            Plain => (op.name.to_string(), op.properties.iter().chain(op.attributes.iter()).collect(), None),
            Portable => self.tables.versioned(op, self.values)?,
        };
        let parts = [
            (ATTRIBUTES, !attributes.is_empty()),
            (PROPERTIES, properties.is_some()),
            (RESULTS, !op.results.is_empty()),
            (OPERANDS, !op.operands.is_empty()),
            (SUCCESSORS, !op.successors.is_empty()),
            (REGIONS, has_regions),
        ];
        out.index(self.tables.add_operation_name(&name));
        out.byte(parts.iter().filter(|(_, is_present)| *is_present).map(|(part, _)| part).sum());
        out.index(self.tables.location(&op.location)?);
        if !attributes.is_empty() {
            out.index(self.tables.dictionary(attributes, Plain, self.flavor)?);
        }
        if let Some(properties) = properties {
            out.index(properties);
        }
        let results = self.tables.types(op.results.iter().map(|&result| &self.values[result]), self.flavor)?;
        let operands: Vec<_> =
            op.operands.iter().map(|operand| self.numbers[operand.index()]).collect::<Option<_>>()?;
        for list in [&results, &operands, &op.successors] {
            if !list.is_empty() {
                out.list(list);
            }
        }
        Some(())
    }

    fn region(&mut self, region: &Region, out: &mut Buffer) -> Option<()> {
        out.index(region.blocks.len());
        if region.blocks.is_empty() {
            return Some(());
        }
        let first = self.next_number;
        out.index(self.number_values(&region.blocks));
        for block in &region.blocks {
            self.block(block, out)?;
        }
        self.next_number = first;
        Some(())
    }

    /// Returns how many values the blocks define.
    fn number_values(&mut self, blocks: &[Block]) -> usize {
        let first = self.next_number;
        for block in blocks {
            let results = block.operations.iter().flat_map(|op| &op.results);
            for value in block.arguments.iter().chain(results).copied().map(Value::index) {
                self.numbers[value] = Some(self.next_number);
                self.next_number += 1;
            }
        }
        self.next_number - first
    }

    fn block(&mut self, block: &Block, out: &mut Buffer) -> Option<()> {
        out.flagged(block.operations.len(), !block.arguments.is_empty());
        if !block.arguments.is_empty() {
            out.index(block.arguments.len());
            for (position, &argument) in block.arguments.iter().enumerate() {
                let location = block.argument_locations.get(position).filter(|location| location.kind().is_some());
                out.flagged(self.tables.ty(&self.values[argument], self.flavor)?, location.is_some());
                if let Some(location) = location {
                    out.index(self.tables.location(location)?);
                }
            }
            // No order of uses follows.
            out.byte(0);
        }
        for op in &block.operations {
            self.operation(op, out)?;
        }
        Some(())
    }
}
