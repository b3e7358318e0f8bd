//! Cholesky factors and triangular systems, computed on complex doubles whatever their type.

use num_complex::Complex64;

use super::Call;
use super::complex::divide;
use crate::number::Number;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Attribute, Operation};

fn flag(op: &Operation, name: &str) -> Result<bool> {
    Ok(op.optional(name, Attribute::as_integer)?.is_some_and(|flag| flag != 0))
}

/// Swaps the last two axes if `swap`.
fn transposed(view: &View, swap: bool) -> View {
    let mut order: Vec<_> = (0..view.rank()).collect();
    order[view.rank() - 2..].rotate_left(swap.into());
    view.permuted(&order)
}

pub fn cholesky(Call { op, inputs, shape, results, .. }: Call) -> Result<View> {
    // The upper factor of a matrix is the transpose of the lower factor of its transpose.
    let (is_upper, size) = (!flag(op, "lower")?, shape[shape.len() - 1]);
    let mut matrices = Complex64::read(&transposed(&inputs[0], is_upper));
    for matrix in matrices.chunks_mut((size * size).max(1)) {
        for row in 0..size {
            for column in 0..=row {
                let known: Complex64 =
                    (0..column).map(|k| matrix[row * size + k] * matrix[column * size + k].conj()).sum();
                let rest = matrix[row * size + column] - known;
                matrix[row * size + column] =
                    if column == row { rest.re.sqrt().into() } else { rest / matrix[column * size + column].re };
            }
            matrix[row * size..][row + 1..size].fill(Complex64::ZERO);
        }
    }
    Ok(transposed(&Complex64::write(results[0], shape, matrices), is_upper))
}

pub fn triangular_solve(Call { op, inputs, results, .. }: Call) -> Result<View> {
    let transpose = op.required("transpose_a", Attribute::as_str)?;
    // Transposing both sides turns `x a = b` into a system with `a` on the left.
    let is_right = !flag(op, "left_side")?;
    let swaps = (transpose != "NO_TRANSPOSE") != is_right;
    let (is_lower, has_unit_diagonal) = (flag(op, "lower")? != swaps, flag(op, "unit_diagonal")?);
    let mut matrices = Complex64::read(&transposed(&inputs[0], swaps));
    if transpose == "ADJOINT" {
        for element in &mut matrices {
            *element = element.conj();
        }
    }
    let sides = transposed(&inputs[1], is_right);
    let (size, width) = (sides.shape[sides.rank() - 2], sides.shape[sides.rank() - 1]);
    let mut solutions = Complex64::read(&sides);
    for (a, x) in matrices.chunks((size * size).max(1)).zip(solutions.chunks_mut((size * width).max(1))) {
        for step in 0..size {
            let (row, solved) = if is_lower { (step, 0..step) } else { (size - 1 - step, size - step..size) };
            for column in 0..width {
                let known: Complex64 = solved.clone().map(|k| a[row * size + k] * x[k * width + column]).sum();
                let rest = x[row * width + column] - known;
                x[row * width + column] = if has_unit_diagonal { rest } else { divide(rest, a[row * size + row]) };
            }
        }
    }
    Ok(transposed(&Complex64::write(results[0], &sides.shape, solutions), is_right))
}
