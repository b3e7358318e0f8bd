//! Lets a function of one row take a batch of any size.

use crate::error::Result;
use crate::ir::{Attribute, Block, Builder, Function, Module, Operation, Scalar, Tensor, Type, Value, Values};

/// Makes `entry` a private function, which a new one of its name calls for each row. `has_rows` is by argument.
pub fn loop_over_rows(module: &mut Module, entry: &str, has_rows: &[bool]) -> Result<()> {
    let mut name = format!("{entry}_row");
    while module.function(&name).is_some() {
        name.push('_');
    }
    let position = module.entry(Some(entry))?;
    let original = module.functions[position].clone();
    let row = Function {
        name,
        visibility: Some("private".into()),
        ..Function::new("", original.body().clone(), original.values.clone())
    };

    let mut values = Values::default();
    let mut arguments = Vec::new();
    for (&argument, &has_rows) in row.arguments().iter().zip(has_rows) {
        let ty = &row.values[argument];
        arguments.push(values.add(if has_rows { with_open_batch(ty) } else { ty.clone() }));
    }
    let mut builder = Builder::new(&mut values);
    let results = emit_loop(&mut builder, &row, &arguments, has_rows);
    builder.emit(Operation::new("func.return", &results, &[]));
    let mut body = Block::new(arguments, builder.finish());
    body.argument_locations = original.body().argument_locations.clone();

    let Function { region, values, result_types, .. } = Function::new(entry, body, values);
    module.functions[position] = Function { region, values, result_types, ..original };
    module.functions.push(row);
    Ok(())
}

fn with_open_batch(ty: &Type) -> Type {
    ty.with_dims([&[None], &ty.dims().unwrap_or_default()[1..]].concat())
}

fn emit_loop(builder: &mut Builder, row: &Function, arguments: &[Value], has_rows: &[bool]) -> Vec<Value> {
    let batched = arguments[has_rows.iter().position(|&has_rows| has_rows).unwrap_or(0)];
    let size = builder.size_of(batched, 0);
    let (rows, zero) = (builder.reshape(size, &[]), builder.scalar(Scalar::I32, 0.0));
    let mut state = vec![zero];
    state.extend(row.result_types.iter().map(|ty| emit_zeros(builder, ty, size)));
    let types: Vec<_> = state.iter().map(|&value| builder.ty(value)).collect();

    let condition = builder.region(&types, |condition, state| vec![condition.compare("LT", state[0], rows)]);
    let body = builder.region(&types, |body, state| {
        let starts = |rank: usize| std::iter::once(state[0]).chain(std::iter::repeat_n(zero, rank - 1));
        let mut inputs = arguments.to_vec();
        for (position, input) in inputs.iter_mut().enumerate().filter(|(position, _)| has_rows[*position]) {
            let ty = row.values[row.arguments()[position]].clone();
            let shape = ty.shape().unwrap_or_default();
            let operands: Vec<_> = std::iter::once(*input).chain(starts(shape.len())).collect();
            *input = body.op_with("stablehlo.dynamic_slice", &operands, ty, [("slice_sizes", Attribute::axes(&shape))]);
        }
        let results: Vec<_> = row.result_types.iter().map(|ty| body.values.add(ty.clone())).collect();
        body.emit(Operation::new("func.call", &inputs, &results).with("callee", Attribute::Symbol(row.name.clone())));

        let mut next = vec![body.binary_with("stablehlo.add", state[0], 1.0)];
        for (&all, result) in state[1..].iter().zip(results) {
            next.push(emit_row_update(body, all, state[0], result));
        }
        next
    });
    let results: Vec<_> = types.into_iter().map(|ty| builder.values.add(ty)).collect();
    builder.emit(Operation::new("stablehlo.while", &state, &results)).regions = vec![condition, body];
    results[1..].to_vec()
}

/// Room for `size` rows of the type `row`.
fn emit_zeros(builder: &mut Builder, row: &Type, size: Value) -> Value {
    let mut sizes = vec![size];
    for &size in &row.shape().unwrap_or_default()[1..] {
        sizes.push(builder.constant(Tensor::new(&[1], vec![size as i32])));
    }
    let (shape, zero) = (builder.concatenate(&sizes, 0), builder.scalar(row.scalar().unwrap_or(Scalar::F32), 0.0));
    let attributes = [("broadcast_dimensions", Attribute::axes(&[]))];
    builder.op_with("stablehlo.dynamic_broadcast_in_dim", &[zero, shape], with_open_batch(row), attributes)
}

/// `all` with `row` at the place `number`. IREE has no `dynamic_update_slice` for an open size.
fn emit_row_update(builder: &mut Builder, all: Value, number: Value, row: Value) -> Value {
    let within_row: Vec<_> = (1..builder.dims(all).len()).collect();
    let fields = [
        ("update_window_dims", Attribute::axis_list(&within_row)),
        ("inserted_window_dims", Attribute::axis_list(&[0])),
        ("scatter_dims_to_operand_dims", Attribute::axis_list(&[0])),
        ("index_vector_dim", Attribute::i64(1)),
    ];
    let fields = fields.into_iter().filter(|(name, _)| *name != "update_window_dims" || !within_row.is_empty());
    let dimensions = Attribute::Record("stablehlo.scatter".into(), fields.collect());
    let element = Type::tensor(&[], builder.values[all].scalar().unwrap_or(Scalar::F32));
    let overwrite = builder.region(&[element.clone(), element], |_, pair| vec![pair[1]]);
    let (place, result) = (builder.reshape(number, &[1, 1]), builder.values.add(builder.ty(all)));
    let scatter = Operation::new("stablehlo.scatter", &[all, place, row], &[result]);
    let scatter = scatter.with("scatter_dimension_numbers", dimensions).with("unique_indices", Attribute::Bool(true));
    builder.emit(scatter).regions.push(overwrite);
    result
}
