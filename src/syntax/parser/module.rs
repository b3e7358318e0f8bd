//! The top level of a file: the module, its functions, and what is defined after its use.

use std::collections::{HashMap, HashSet};

use super::Parser;
use super::cursor::Mark;
use super::operations::{Argument, clipped};
use crate::error::{Result, error};
use crate::ir::{
    Attribute, Attributes, Block, Elements, Function, FunctionType, Location, Module, Operation, Region, Type, Values,
};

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
                return Err(self
                    .expected("the end of the file after the module")
                    .help("a file holds one module; --split-input-file reads several between `// -----` lines"));
            } else if module.functions.is_empty() && module.globals.is_empty() && self.wrapper(&mut module)? {
                is_wrapped = true;
            } else {
                self.at = start;
                self.module_item(&mut module)?;
            }
        }
        module.global_values = std::mem::take(&mut self.scope.values);
        let mut names = HashSet::new();
        if let Some(twin) = module.functions.iter().find(|function| !names.insert(&function.name)) {
            let line = twin.position.map_or(1, |position| position.line);
            return Err(error!("the function @{} is defined twice", twin.name.escape_debug()).at_line(line, None));
        }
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
        module.location = self.trailing_location()?;
        module.name = take_string(&mut op, "sym_name");
        module.attributes = all_attributes(&op);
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
            Some(values) if op.blocks().next().is_some() => module.functions.push(self.to_function(op, values, start)?),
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

    fn to_function(&self, mut op: Operation, values: Values, start: Mark) -> Result<Function> {
        let (Some(name), Some(Attribute::Type(Type::Function(ty))), 1) =
            (take_string(&mut op, "sym_name"), op.remove("function_type"), op.regions.len())
        else {
            return Err(self.error_at(start, "a function needs `sym_name`, `function_type` and one region"));
        };
        let mut dictionaries = |name| match op.remove(name) {
            Some(Attribute::Array(items)) => {
                items.iter().map(|item| item.as_fields().cloned().unwrap_or_default()).collect()
            }
            _ => Vec::new(),
        };
        let function = Function {
            name,
            argument_attributes: dictionaries("arg_attrs"),
            result_attributes: dictionaries("res_attrs"),
            result_types: ty.results,
            visibility: take_string(&mut op, "sym_visibility"),
            attributes: all_attributes(&op),
            region: op.regions.remove(0),
            values,
            location: op.location,
            position: op.position,
        };
        if !function.arguments().iter().map(|&argument| &function.values[argument]).eq(&ty.inputs) {
            return Err(self.error_at(start, "the arguments of this function's body differ from its type"));
        }
        for block in &function.region.blocks {
            // An operation of a dialect that we do not know may be a terminator too.
            let may_end =
                |op: &&Operation| op.results.is_empty() && op.stablehlo().is_empty() || op.name.ends_with(".return");
            let Some(last) = block.operations.last().filter(may_end) else {
                return Err(self.error_at(start, "this function does not end with `return`"));
            };
            let returned = last.operands.iter().map(|&value| &function.values[value]);
            if last.name == "func.return" && !returned.clone().eq(&function.result_types) {
                let list = |types: &mut dyn Iterator<Item = &Type>| types.map(clipped).collect::<Vec<_>>().join(", ");
                let (found, declared) = (list(&mut returned.clone()), list(&mut function.result_types.iter()));
                return Err(last.error(format_args!("returns ({found}), but its function declares ({declared})")));
            }
        }
        Ok(function)
    }

    /// Fills in the locations and resources that the file defines after their use.
    fn resolve(&self, module: &mut Module) -> Result<()> {
        self.check_awaited_locations()?;
        let decoded = &mut Decoded::new();
        self.resolve_entity(&mut module.location, [&mut module.attributes], decoded)?;
        module.globals.iter_mut().try_for_each(|op| self.resolve_operation(op, decoded))?;
        for function in &mut module.functions {
            let dictionaries = function.argument_attributes.iter_mut().chain(&mut function.result_attributes);
            self.resolve_entity(&mut function.location, dictionaries.chain([&mut function.attributes]), decoded)?;
            function.region.blocks.iter_mut().try_for_each(|block| self.resolve_block(block, decoded))?;
        }
        Ok(())
    }

    fn resolve_block(&self, block: &mut Block, decoded: &mut Decoded) -> Result<()> {
        block.argument_locations.iter_mut().for_each(|location| self.resolve_location(location));
        block.operations.iter_mut().try_for_each(|op| self.resolve_operation(op, decoded))
    }

    fn resolve_operation(&self, op: &mut Operation, decoded: &mut Decoded) -> Result<()> {
        self.resolve_entity(&mut op.location, [&mut op.properties, &mut op.attributes], decoded)?;
        op.blocks_mut().try_for_each(|block| self.resolve_block(block, decoded))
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

fn take_string(op: &mut Operation, name: &str) -> Option<String> {
    op.remove(name)?.as_str().map(str::to_owned)
}

fn all_attributes(op: &Operation) -> Attributes {
    op.properties.iter().chain(op.attributes.iter()).map(|(name, value)| (name, value.clone())).collect()
}
