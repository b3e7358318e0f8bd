//! The shape rules of StableHLO. The verifier applies them to types, and the engine to the actual
//! sizes of dynamic axes.

use super::windows::padded_size;
use super::{Attribute, Convolution, Dim, DotDimensions, GatherDimensions, Operation, WindowAxis, pick};
use quantize_base::error::Result;

/// Fails with an error about `$op` unless `$condition` holds.
#[macro_export]
macro_rules! require {
    ($op:expr, $condition:expr, $($predicate:tt)*) => {
        if !$condition {
            return Err($op.error(format!($($predicate)*)));
        }
    };
}

/// Whether two lists of axes can be those of one tensor.
pub fn agree(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_none() || b.is_none() || a == b)
}

fn spell(dims: &[Dim]) -> String {
    let sizes: Vec<_> = dims.iter().map(|dim| dim.map_or("?".to_owned(), |size| size.to_string())).collect();
    format!("[{}]", sizes.join(", "))
}

fn are_axes(axes: &[usize], rank: usize) -> bool {
    axes.iter().enumerate().all(|(position, axis)| *axis < rank && !axes[..position].contains(axis))
}

fn without(dims: &[Dim], axes: &[usize]) -> Vec<Dim> {
    (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect()
}

fn fits(size: usize, dim: Dim) -> bool {
    dim.is_none_or(|dim| size <= dim)
}

fn count(dims: &[Dim]) -> Dim {
    dims.iter().try_fold(1usize, |count, dim| Some(count.saturating_mul((*dim)?)))
}

/// The axes of the first result of `op`, given those of its operands and the `declared` ones.
/// Operations without a rule of their own have the declared axes.
pub fn result_dims(op: &Operation, operands: &[Vec<Dim>], declared: Option<&[Dim]>) -> Result<Option<Vec<Dim>>> {
    let inferred = Rules { op, operands, declared: declared.unwrap_or_default() }.apply()?;
    let (Some(inferred), Some(declared)) = (&inferred, declared) else {
        return Ok(inferred.or(declared.map(<[Dim]>::to_vec)));
    };
    require!(op, agree(inferred, declared), "gives shape {}, but is declared {}", spell(inferred), spell(declared));
    Ok(Some(inferred.iter().zip(declared).map(|(a, b)| a.or(*b)).collect()))
}

struct Rules<'a> {
    op: &'a Operation,
    operands: &'a [Vec<Dim>],
    declared: &'a [Dim],
}

impl Rules<'_> {
    fn apply(&self) -> Result<Option<Vec<Dim>>> {
        let (op, half) = (self.op, self.operands.len() / 2);
        let input = self.operands.first().map_or(&[][..], Vec::as_slice);
        let rank = input.len();
        Ok(Some(match (op.name.split_once('.').unwrap_or_default(), self.operands) {
            (("stablehlo", "transpose"), [_]) => pick(input, &self.axes("permutation", rank, Some(rank))?),
            (("stablehlo", "reverse"), [_]) => self.axes("dimensions", rank, None).map(|_| input.to_vec())?,
            (("stablehlo", "reshape"), [_]) => {
                self.same(&[count(input)], &[count(self.declared)], "numbers of elements")?;
                return Ok(None);
            }
            (("stablehlo", "broadcast_in_dim" | "dynamic_broadcast_in_dim"), [_, ..]) => {
                let targets = pick(self.declared, &self.axes("broadcast_dimensions", self.declared.len(), Some(rank))?);
                let sources: Vec<_> = input.iter().map(|dim| dim.filter(|&size| size != 1)).collect();
                require!(op, agree(&sources, &targets), "cannot spread {} over {}", spell(input), spell(self.declared));
                return Ok(None);
            }
            (("stablehlo", "broadcast"), [_]) => {
                let sizes = op.required("broadcast_sizes", Attribute::as_axes)?;
                sizes.into_iter().map(Some).chain(input.iter().copied()).collect()
            }
            // An element of another width adds or removes the last axis.
            (("stablehlo", "bitcast_convert"), [_]) => (0..self.declared.len()).map(|axis| *input.get(axis)?).collect(),
            (("stablehlo", "iota"), []) => return self.axis("iota_dimension", self.declared.len()).map(|_| None),
            (("stablehlo", "get_dimension_size"), [_]) => self.axis("dimension", rank).map(|_| Vec::new())?,
            (("stablehlo", "set_dimension_size"), [_, size]) => {
                self.scalars(std::slice::from_ref(size))?;
                let axis = self.axis("dimension", rank)?;
                [&input[..axis], &[None], &input[axis + 1..]].concat()
            }
            (("stablehlo", "slice"), [_]) => self.slice(input)?,
            (("stablehlo", "dynamic_slice"), [_, starts @ ..]) => {
                require!(op, starts.len() == rank, "needs one start index for each of {rank} axes");
                self.scalars(starts)?;
                self.slice_sizes(input)?
            }
            (("stablehlo", "dynamic_update_slice"), [_, update, starts @ ..]) => {
                let is_inside = update.iter().zip(input).all(|(size, &dim)| fits(size.unwrap_or(0), dim));
                require!(op, starts.len() == rank, "needs one start index for each of {rank} axes");
                require!(op, update.len() == rank && is_inside, "cannot put {} into {}", spell(update), spell(input));
                self.scalars(starts).map(|()| input.to_vec())?
            }
            (("stablehlo", "pad"), [_, _]) => self.scalars(&self.operands[1..]).and_then(|()| self.pad(input))?,
            (("stablehlo", "concatenate"), [_, ..]) => {
                let axis = self.axis("dimension", rank)?;
                let free = [&input[..axis], &[None], &input[axis + 1..]].concat();
                for part in self.operands.iter() {
                    self.same(part, &free, "shapes")?;
                }
                let size = self.operands.iter().try_fold(0usize, |sum, part| Some(sum.saturating_add(part[axis]?)));
                [&input[..axis], &[size], &input[axis + 1..]].concat()
            }
            (("stablehlo", "dot" | "dot_general"), [lhs, rhs]) => self.dot(lhs, rhs)?,
            (("stablehlo", "convolution"), [_, kernel]) => self.convolution(input, kernel)?,
            (("stablehlo", "gather"), [_, indices]) => {
                self.gathered(&GatherDimensions::of(op)?, input, indices, &self.slice_sizes(input)?)?
            }
            (("stablehlo", "scatter"), [_, _, _, ..]) => self.scatter(half)?,
            (("stablehlo", "reduce"), [_, _, ..]) => {
                self.scalars(&self.operands[half..])?;
                without(&self.common(&self.operands[..half])?, &self.axes("dimensions", rank, None)?)
            }
            (("stablehlo", "reduce_window"), [_, _, ..]) => {
                self.scalars(&self.operands[half..])?;
                self.windows(&self.common(&self.operands[..half])?)?
            }
            (("stablehlo", "select_and_scatter"), [_, source, _]) => {
                self.scalars(&self.operands[2..])?;
                self.same(source, &self.windows(input)?, "shapes").map(|()| input.to_vec())?
            }
            (("stablehlo", "sort"), [_, ..]) => {
                let axis = op.optional("dimension", Attribute::as_integer)?.unwrap_or(-1);
                require!(op, (-(rank as i64)..rank as i64).contains(&axis), "has no axis {axis} to sort");
                self.common(self.operands)?
            }
            (("stablehlo", "map"), [_, ..]) => self.common(self.operands)?,
            (("stablehlo", "cholesky"), [_]) => self.square(input).map(|()| input.to_vec())?,
            (("stablehlo", "triangular_solve"), [_, b]) => {
                self.square(input)?;
                let free = if op.required("left_side", Attribute::as_integer)? != 0 { rank - 1 } else { rank - 2 };
                self.same(b, &[&input[..free], &[None], &input[free + 1..]].concat(), "shapes").map(|()| b.clone())?
            }
            (("stablehlo", "fft"), [_]) => self.fft(input)?,
            (("stablehlo", name @ ("batch_norm_inference" | "batch_norm_training" | "batch_norm_grad")), [_, ..]) => {
                let features = [input[self.axis("feature_index", rank)?]];
                for (position, dims) in self.operands.iter().enumerate().skip(1) {
                    self.same(
                        dims,
                        if (name, position) == ("batch_norm_grad", 4) { input } else { &features },
                        "shapes",
                    )?;
                }
                input.to_vec()
            }
            (("chlo", "top_k"), [_]) => {
                let k = op.required("k", |k| usize::try_from(k.as_integer()?).ok())?;
                require!(op, rank > 0 && fits(k, input[rank - 1]), "cannot take {k} elements of {}", spell(input));
                [&input[..rank - 1], &[Some(k)]].concat()
            }
            _ => return Ok(None),
        }))
    }

    fn same(&self, a: &[Dim], b: &[Dim], what: &str) -> Result<()> {
        require!(self.op, agree(a, b), "has {what} that do not match: {} and {}", spell(a), spell(b));
        Ok(())
    }

    fn common(&self, operands: &[Vec<Dim>]) -> Result<Vec<Dim>> {
        for dims in operands {
            self.same(&operands[0], dims, "shapes")?;
        }
        Ok(operands[0].clone())
    }

    fn scalars(&self, operands: &[Vec<Dim>]) -> Result<()> {
        let other = operands.iter().find(|dims| !dims.is_empty());
        other.map_or(Ok(()), |dims| Err(self.op.error(format!("has shape {} where it needs a scalar", spell(dims)))))
    }

    fn square(&self, dims: &[Dim]) -> Result<()> {
        require!(self.op, matches!(dims, [.., a, b] if agree(&[*a], &[*b])), "needs square matrices");
        Ok(())
    }

    fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        let axis = self.op.required(name, Attribute::as_integer)?;
        require!(self.op, (0..rank as i64).contains(&axis), "has `{name}` {axis}, but the rank is {rank}");
        Ok(axis as usize)
    }

    fn axes(&self, name: &str, rank: usize, length: Option<usize>) -> Result<Vec<usize>> {
        let axes = self.op.required(name, Attribute::as_axes)?;
        let is_valid = are_axes(&axes, rank) && length.is_none_or(|length| length == axes.len());
        require!(self.op, is_valid, "has `{name}` {axes:?}, which does not fit the ranks of its tensors");
        Ok(axes)
    }

    fn list<T>(&self, name: &str, length: usize, read: fn(&Attribute) -> Option<Vec<T>>) -> Result<Vec<T>> {
        self.op.required(name, |list| read(list).filter(|list| list.len() == length))
    }

    fn slice_sizes(&self, input: &[Dim]) -> Result<Vec<Dim>> {
        let sizes = self.list("slice_sizes", input.len(), Attribute::as_axes)?;
        let is_inside = sizes.iter().zip(input).all(|(&size, &dim)| fits(size, dim));
        require!(self.op, is_inside, "cannot take a slice of {sizes:?} from {}", spell(input));
        Ok(sizes.into_iter().map(Some).collect())
    }

    fn slice(&self, input: &[Dim]) -> Result<Vec<Dim>> {
        let list = |name| self.list(name, input.len(), Attribute::as_axes);
        let (starts, limits, strides) = (list("start_indices")?, list("limit_indices")?, list("strides")?);
        let size = |axis: usize| {
            let (start, limit, stride) = (starts[axis], limits[axis], strides[axis]);
            let is_valid = start <= limit && fits(limit, input[axis]) && stride > 0;
            require!(self.op, is_valid, "cannot take {start}:{limit}:{stride} of axis {axis} of {}", spell(input));
            Ok(Some((limit - start).div_ceil(stride)))
        };
        (0..input.len()).map(size).collect()
    }

    fn pad(&self, input: &[Dim]) -> Result<Vec<Dim>> {
        let ends = |name| self.list(name, input.len(), Attribute::as_integers);
        let (low, high) = (ends("edge_padding_low")?, ends("edge_padding_high")?);
        let interior = self.list("interior_padding", input.len(), Attribute::as_axes)?;
        let size = |axis: usize| {
            let size = input[axis].map(|size| padded_size(size, [low[axis], high[axis]], interior[axis]));
            size.map(usize::try_from)
                .transpose()
                .map_err(|_| self.op.error(format!("leaves axis {axis} no valid size")))
        };
        (0..input.len()).map(size).collect()
    }

    fn dot(&self, lhs: &[Dim], rhs: &[Dim]) -> Result<Vec<Dim>> {
        let DotDimensions { batching, contracting } = DotDimensions::with_left_rank(self.op, lhs.len())?;
        let used = [0, 1].map(|side| [&batching[side][..], &contracting[side]].concat());
        require!(
            self.op,
            are_axes(&used[0], lhs.len()) && are_axes(&used[1], rhs.len()),
            "names axes that its operands lack"
        );
        self.same(&pick(lhs, &batching[0]), &pick(rhs, &batching[1]), "batch sizes")?;
        self.same(&pick(lhs, &contracting[0]), &pick(rhs, &contracting[1]), "contracted sizes")?;
        Ok([pick(lhs, &batching[0]), without(lhs, &used[0]), without(rhs, &used[1])].concat())
    }

    fn convolution(&self, input: &[Dim], kernel: &[Dim]) -> Result<Vec<Dim>> {
        let (op, rank, convolution) = (self.op, input.len(), Convolution::of(self.op)?);
        let orders = convolution.dimensions.to_channels_last();
        let is_valid = kernel.len() == rank && orders.iter().all(|order| order.len() == rank && are_axes(order, rank));
        require!(op, is_valid, "has dimension numbers that do not fit the ranks of its operands");
        let (input, kernel) = (pick(input, &orders[0]), pick(kernel, &orders[1]));
        let (features, batches) = (convolution.feature_groups, convolution.batch_groups);
        let divides = |dim: Dim, groups: usize| dim.is_none_or(|size| size % groups == 0);
        let is_even = divides(input[0], batches) && divides(kernel[rank - 1], features.max(batches));
        require!(op, is_even && features.min(batches) == 1, "has group counts that do not divide its axes");
        self.same(&[input[rank - 1]], &[kernel[rank - 2].map(|size| size.saturating_mul(features))], "input features")?;
        let mut result = vec![input[0].map(|size| size / batches)];
        result.extend((0..rank - 2).map(|axis| Some(convolution.window(axis, kernel[axis]?).places(input[axis + 1]?))));
        result.push(kernel[rank - 1]);
        Ok(pick(&result, &super::inverse_permutation(&orders[2])))
    }

    fn windows(&self, input: &[Dim]) -> Result<Vec<Dim>> {
        let window = WindowAxis::of(self.op)?;
        require!(self.op, window.len() == input.len(), "has a window of another rank than its operand");
        Ok(input.iter().zip(window).map(|(dim, axis)| dim.map(|size| axis.places(size))).collect())
    }

    fn gathered(&self, axes: &GatherDimensions, input: &[Dim], indices: &[Dim], sizes: &[Dim]) -> Result<Vec<Dim>> {
        let (rank, vector) = (input.len(), axes.index_vector_dim);
        let dropped = [&axes.collapsed_slice_dims[..], &axes.operand_batching_dims].concat();
        let (batch, window) = (without(indices, &[vector]), without(sizes, &dropped));
        let is_valid = are_axes(&dropped, rank)
            && are_axes(&[&axes.start_index_map[..], &axes.operand_batching_dims].concat(), rank)
            && are_axes(&[&axes.start_indices_batching_dims[..], &[vector]].concat(), indices.len().max(vector + 1))
            && vector <= indices.len()
            && are_axes(&axes.offset_dims, batch.len() + window.len())
            && (axes.offset_dims.is_sorted() && axes.offset_dims.len() == window.len())
            && dropped.iter().all(|&axis| sizes[axis].is_none_or(|size| size <= 1));
        require!(self.op, is_valid, "has dimension numbers that do not fit its operands");
        self.same(
            &[indices.get(vector).copied().unwrap_or(Some(1))],
            &[Some(axes.start_index_map.len())],
            "index sizes",
        )?;
        let batching = pick(indices, &axes.start_indices_batching_dims);
        self.same(&pick(input, &axes.operand_batching_dims), &batching, "batch sizes")?;
        let mut result = batch;
        for (&axis, size) in axes.offset_dims.iter().zip(window) {
            result.insert(axis, size);
        }
        Ok(result)
    }

    fn scatter(&self, count: usize) -> Result<Vec<Dim>> {
        let (input, updates) = (self.common(&self.operands[..count])?, self.common(&self.operands[count + 1..])?);
        let axes = GatherDimensions::of_scatter(self.op)?;
        self.same(
            &updates,
            &self.gathered(&axes, &input, &self.operands[count], &vec![None; input.len()])?,
            "updates",
        )?;
        let mut window = axes.offset_dims.iter().zip(axes.window_axes(input.len()));
        let is_inside = window.all(|(&from, to)| fits(updates[from].unwrap_or(0), input[to]));
        require!(self.op, is_inside, "cannot put windows of {} into {}", spell(&updates), spell(&input));
        Ok(input)
    }

    fn fft(&self, input: &[Dim]) -> Result<Vec<Dim>> {
        let lengths = self.op.required("fft_length", Attribute::as_axes)?;
        require!(self.op, (1..=input.len().min(3)).contains(&lengths.len()), "has an `fft_length` of the wrong rank");
        let (batch, signal) = input.split_at(input.len() - lengths.len());
        let whole: Vec<_> = lengths.into_iter().map(Some).collect();
        let mut half = whole.clone();
        half[whole.len() - 1] = whole[whole.len() - 1].map(|length| (length / 2 + 1).min(2 * length));
        let (from, to) = match self.op.required("fft_type", Attribute::as_str)? {
            "RFFT" => (&whole[..], &half[..]),
            "IRFFT" => (&half[..], &whole[..]),
            _ => (signal, signal),
        };
        self.same(signal, from, "lengths").map(|()| [batch, to].concat())
    }
}
