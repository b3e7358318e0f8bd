//! The top level of a file: the module, its functions, and what is defined after its use.

use std::collections::HashMap;

use super::Parser;
use super::operations::Argument;
use crate::assemble::{check_names, function_from, take_header};
use quantize_base::error::Result;
use quantize_base::flag::SPLIT_INPUT_FILE;
use quantize_ir::{Attribute, Attributes, Block, Elements, FunctionType, Location, Module, Operation, Region, Type};

/// Resources that are decoded already, by key, each with the type that it was read as.
type Decoded = HashMap<String, (Type, Elements)>;

impl Parser<'_> {
    pub(super) fn file(&mut self) -> Result<Module> {
        let mut module = Module::default();
        let mut is_wrapped = false;
        while !self.at_end() {
            let start = self.at;
            if matches!(self.adjacent(), b'#' | b'!') {
                self.alias_definition()?;
            } else if self.eat("{-#") {
                self.resources()?;
            } else if is_wrapped {
                return Err(self.expected("the end of the file after the module").help(format!(
                    "a file holds one module; {SPLIT_INPUT_FILE} reads several between `// -----` lines"
                )));
            } else if module.functions.is_empty() && module.globals.is_empty() && self.wrapper(&mut module)? {
                is_wrapped = true;
            } else {
                self.at = start;
                self.module_item(&mut module)?;
            }
        }
        module.global_values = std::mem::take(&mut self.scope.values);
        check_names(&module)?;
        self.resolve(&mut module)?;
        Ok(module)
    }

    /// Reads the outermost `module`, in either form, if it comes next.
    fn wrapper(&mut self, module: &mut Module) -> Result<bool> {
        let mut op = Operation::default();
        let is_generic = self.eat("\"builtin.module\"");
        if is_generic {
            self.expect_phrase("()")?;
            self.more_attributes(&mut op)?;
            self.expect("(")?;
        } else if self.eat("module") || self.eat("builtin.module") {
            self.module_header(&mut op)?;
        } else {
            return Ok(false);
        }
        self.expect("{")?;
        self.eat_phrase("^bb0:");
        while !self.eat("}") {
            self.module_item(module)?;
        }
        if is_generic {
            self.expect(")")?;
            self.more_attributes(&mut op)?;
            self.functional_signature(&mut op)?;
        }
        op.location = self.trailing_location()?;
        take_header(module, op);
        Ok(true)
    }

    fn module_header(&mut self, op: &mut Operation) -> Result<()> {
        if self.peek() == b'@' {
            op.attributes.set("sym_name", Attribute::string(&self.symbol()?));
        }
        self.keyword_attributes(op)
    }

    pub(super) fn nested_module(&mut self, op: &mut Operation) -> Result<()> {
        self.module_header(op)?;
        let mut region = self.region(Vec::new())?;
        region.blocks.resize_with(region.blocks.len().max(1), Block::default);
        op.regions.push(region);
        Ok(())
    }

    fn module_item(&mut self, module: &mut Module) -> Result<()> {
        let start = self.mark();
        let is_function = ["func.func", "\"func.func\"", "func"].iter().any(|name| self.eat(name));
        self.at = start;
        let outer = is_function.then(|| std::mem::take(&mut self.scope));
        let op = self.operation()?;
        if !op.successors.is_empty() {
            return Err(self.error_at(start, "only an operation in a function can branch"));
        }
        match outer.map(|outer| std::mem::replace(&mut self.scope, outer).values) {
            Some(values) if op.blocks().next().is_some() => module.functions.push(function_from(op, values)?),
            _ => module.globals.push(op),
        }
        Ok(())
    }

    /// `private @name(%a: A {attributes}) -> (R {attributes}) attributes {...} { ... }`.
    pub(super) fn function(&mut self, op: &mut Operation) -> Result<()> {
        if let Some(visibility) = ["public", "private", "nested"].into_iter().find(|word| self.eat(word)) {
            op.attributes.set("sym_visibility", Attribute::string(visibility));
        }
        op.attributes.set("sym_name", Attribute::string(&self.symbol()?));
        self.expect("(")?;
        let mut arguments = Vec::new();
        let inputs = self.list_until(")", |parser| {
            let argument = (parser.peek() == b'%').then(|| parser.typed_name()).transpose()?;
            let ty = argument.as_ref().map_or_else(|| parser.ty(), |argument| Ok(argument.ty.clone()))?;
            let attributes = parser.optional_dictionary()?;
            let location = parser.trailing_location()?;
            arguments.extend(argument.map(|argument| Argument { location, ..argument }));
            Ok((ty, attributes))
        })?;
        let results = if self.eat_phrase("-> (") {
            self.list_until(")", |parser| Ok((parser.ty()?, parser.optional_dictionary()?)))?
        } else if self.eat("->") {
            vec![(self.ty()?, Attributes::default())]
        } else {
            Vec::new()
        };
        let [inputs, results] = [("arg_attrs", inputs), ("res_attrs", results)].map(|(name, entries)| {
            let (types, attributes): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
            if !attributes.iter().all(Attributes::is_empty) {
                op.attributes.set(name, Attribute::Array(attributes.into_iter().map(Attribute::Dictionary).collect()));
            }
            types
        });
        op.attributes.set("function_type", Attribute::Type(Type::Function(Box::new(FunctionType { inputs, results }))));
        self.keyword_attributes(op)?;
        let has_body = !arguments.is_empty() || (self.peek() == b'{' && !self.rest().starts_with(b"{-#"));
        op.regions.push(if has_body { self.region(arguments)? } else { Region::default() });
        Ok(())
    }

    /// Fills in the locations and resources that the file defines after their use.
    fn resolve(&self, module: &mut Module) -> Result<()> {
        self.check_awaited_locations()?;
        let decoded = &mut Decoded::new();
        self.resolve_entity(&mut module.location, [&mut module.attributes], decoded)?;
        for op in &mut module.globals {
            self.resolve_operation(op, decoded)?;
        }
        for function in &mut module.functions {
            let dictionaries = function.argument_attributes.iter_mut().chain(&mut function.result_attributes);
            self.resolve_entity(&mut function.location, dictionaries.chain([&mut function.attributes]), decoded)?;
            for block in &mut function.region.blocks {
                self.resolve_block(block, decoded)?;
            }
        }
        Ok(())
    }

    fn resolve_block(&self, block: &mut Block, decoded: &mut Decoded) -> Result<()> {
        for location in &mut block.argument_locations {
            self.resolve_location(location);
        }
        for op in &mut block.operations {
            self.resolve_operation(op, decoded)?;
        }
        Ok(())
    }

    fn resolve_operation(&self, op: &mut Operation, decoded: &mut Decoded) -> Result<()> {
        self.resolve_entity(&mut op.location, [&mut op.properties, &mut op.attributes], decoded)?;
        for block in op.blocks_mut() {
            self.resolve_block(block, decoded)?;
        }
        Ok(())
    }

    fn resolve_entity<'d>(
        &self,
        location: &mut Location,
        dictionaries: impl IntoIterator<Item = &'d mut Attributes>,
        decoded: &mut Decoded,
    ) -> Result<()> {
        self.resolve_location(location);
        if self.blobs.is_empty() {
            return Ok(());
        }
        let mut pending: Vec<_> =
            dictionaries.into_iter().flat_map(Attributes::iter_mut).map(|entry| entry.1).collect();
        while let Some(attribute) = pending.pop() {
            match attribute {
                Attribute::Array(items) => pending.extend(items),
                Attribute::Dictionary(fields) => pending.extend(fields.iter_mut().map(|entry| entry.1)),
                Attribute::MissingResource(key, ty) => {
                    let known = decoded.get(key).filter(|known| known.0 == *ty).map(|known| known.1.clone());
                    if let Some(elements) = known.map_or_else(|| self.resource(key, ty), |known| Ok(Some(known)))? {
                        decoded.insert(key.clone(), (ty.clone(), elements.clone()));
                        *attribute = Attribute::Elements(elements);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
