//! Runs a chain of elementwise operations as one pass over cache-sized tiles.

use super::lanes::{self, BLOCK, Lane};
use super::simd::{Level, Vector, dispatch};
use crate::buffer::{Buffer, Scratch};
use crate::parallel;
use crate::view::View;
use quantize_ir::{Scalar, pick};

/// The lanes of a register. A handful of registers stay in the first-level cache.
const TILE: usize = 1024;

/// An instruction, and what it reads: inputs count from 0, and earlier instructions follow them.
pub type Link = (Lane, Vec<usize>);

struct Instruction {
    lane: Lane,
    operands: [usize; 3],
    result: usize,
}

pub struct Chain {
    /// They name registers, of which each input has one of the first.
    instructions: Vec<Instruction>,
    registers: usize,
    result: Scalar,
}

impl Chain {
    /// `splats` has the number that fills each input, where that is known. The last of `links`
    /// gives the result.
    pub fn new(splats: &[Option<f32>], links: Vec<Link>, result: Scalar) -> Self {
        let (inputs, links) = (splats.len(), merge_products(splats, links));
        let mut last_use = vec![0; inputs + links.len()];
        for (position, link) in links.iter().enumerate() {
            for &operand in link.iter().flat_map(|link| &link.1) {
                last_use[operand] = position;
            }
        }
        let mut chain = Self { instructions: Vec::new(), registers: inputs, result };
        let (mut homes, mut free): (Vec<_>, Vec<_>) = ((0..inputs).collect(), Vec::new());
        for (position, link) in links.into_iter().enumerate() {
            let Some((lane, operands)) = link else {
                homes.push(0);
                continue;
            };
            let result = free.pop().unwrap_or(chain.registers);
            chain.registers = chain.registers.max(result + 1);
            for &operand in operands.iter().filter(|&&operand| operand >= inputs && last_use[operand] == position) {
                if !free.contains(&homes[operand]) {
                    free.push(homes[operand]);
                }
            }
            let operands = std::array::from_fn(|index| homes[*operands.get(index).unwrap_or(&operands[0])]);
            chain.instructions.push(Instruction { lane, operands, result });
            homes.push(result);
        }
        chain
    }

    /// `inputs` have one shape. The result is laid out as the largest is, and may take its memory.
    pub fn run(&self, level: Level, mut inputs: Vec<View>) -> View {
        let leader = (0..inputs.len()).rev().max_by_key(|&input| inputs[input].distinct()).unwrap_or(0);
        let (shape, order, count) = (inputs[leader].shape.clone(), inputs[leader].memory_order(), inputs[leader].len());
        if !order.is_sorted() {
            for input in inputs.iter_mut() {
                *input = input.permuted(&order);
            }
        }
        let mut inputs: Vec<_> = inputs.into_iter().map(Some).collect();
        let may_be_overwritten =
            |view: &mut View| view.scalar() == self.result && self.result.bytes() == 4 && view.is_row_major();
        let mut buffer = match inputs[leader].take_if(may_be_overwritten).map(View::into_buffer) {
            Some(Ok(buffer)) => buffer,
            shared => {
                if let Some(view) = shared.and_then(Result::err) {
                    inputs[leader] = Some(view);
                }
                Buffer::new(self.result, count)
            }
        };
        if count > 0 {
            self.bind(level, &pick(&shape, &order), inputs).fill(buffer.data_mut());
        }
        View::laid_out(buffer, &shape, &order)
    }

    /// Prepares a pass over a row-major target of `shape`. An absent input is the target itself.
    pub fn bind(&self, level: Level, shape: &[usize], mut inputs: Vec<Option<View>>) -> Pass<'_> {
        let count: usize = shape.iter().product();
        let innermost = shape.iter().rposition(|&size| size != 1);
        for view in inputs.iter_mut().flatten() {
            if count > TILE && innermost.is_some_and(|axis| view.strides[axis] > 1) && view.distinct() == count {
                *view = view.contiguous();
            }
        }
        // Axes merge where they do for every input. Each is its size and its innermost part.
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let merges =
                |outer: usize| inputs.iter().flatten().all(|view| view.strides[outer] == size * view.strides[axis]);
            match axes.last_mut() {
                Some(outer) if merges(outer.1) => *outer = (outer.0 * size, axis),
                _ => axes.push((size, axis)),
            }
        }
        let padding = 2usize.saturating_sub(axes.len());
        for view in inputs.iter_mut().flatten() {
            view.strides =
                std::iter::repeat_n(0, padding).chain(axes.iter().map(|axis| view.strides[axis.1])).collect();
        }
        let sizes = std::iter::repeat_n(1, padding).chain(axes.iter().map(|axis| axis.0)).collect();
        Pass { chain: self, level, sizes, inputs }
    }
}

/// Merges each product that only a sum reads into that sum, and runs of those into polynomials.
/// Both still round after every operation. A link that was merged away is `None`.
fn merge_products(splats: &[Option<f32>], links: Vec<Link>) -> Vec<Option<Link>> {
    let mut uses = vec![0; splats.len() + links.len()];
    for &operand in links.iter().flat_map(|link| &link.1) {
        uses[operand] += 1;
    }
    let mut merged: Vec<Option<Link>> = Vec::new();
    for (lane, operands) in links {
        let mut take = |operand: usize, wanted: &dyn Fn(&Link) -> bool| {
            merged[operand.checked_sub(splats.len()).filter(|_| uses[operand] == 1)?].take_if(|link| wanted(link))
        };
        let is_product = |link: &Link| matches!(link, (Lane::Multiply, factors) if factors.len() == 2);
        let mut sides = (0..2).filter(|_| matches!(lane, Lane::Add));
        let link = match sides.find_map(|side| Some((take(operands[side], &is_product)?.1, operands[1 - side]))) {
            None => (lane, operands),
            Some((factors, addend)) => match splats.get(addend).copied().flatten() {
                None => (Lane::MultiplyAdd, vec![factors[0], factors[1], addend]),
                Some(term) => {
                    let is_head =
                        |link: &Link, x: usize| matches!(link, (Lane::Polynomial(_), operands) if operands[1] == x);
                    match (0..2).find_map(|side| take(factors[side], &|link| is_head(link, factors[1 - side]))) {
                        Some((Lane::Polynomial(terms), operands)) => {
                            (Lane::Polynomial([terms, vec![term]].concat()), operands)
                        }
                        _ => (Lane::Polynomial(vec![term]), factors),
                    }
                }
            },
        };
        merged.push(Some(link));
    }
    merged
}

/// A chain with its inputs, whose strides are those of `sizes`: at least rows and columns.
pub struct Pass<'a> {
    chain: &'a Chain,
    level: Level,
    sizes: Vec<usize>,
    inputs: Vec<Option<View>>,
}

impl Pass<'_> {
    pub fn fill(&self, target: &mut [u8]) {
        let bytes = self.chain.result.bytes();
        let (count, width) = (target.len() / bytes, self.sizes[self.sizes.len() - 1]);
        let unit = if width < count { width } else { TILE };
        let share = parallel::share(count.div_ceil(unit), count * (8 + 2 * self.chain.instructions.len())) * unit;
        parallel::for_each(target.chunks_mut(share * bytes).enumerate(), |(task, part)| {
            self.fill_from(task * share, part)
        });
    }

    /// Fills `target` with the elements from position `first` on.
    pub fn fill_from(&self, first: usize, target: &mut [u8]) {
        let pass = self;
        dispatch!(self.level, fill_tiles(pass: &Pass, first: usize, target: &mut [u8]));
    }
}

/// Where an operand's lanes are for the current tile.
#[derive(Clone, Copy)]
enum Place<'a> {
    Register,
    /// The first block of its register, repeated.
    Repeated,
    Memory(&'a [f32]),
    Target,
}

#[inline(always)]
fn fill_tiles<V: Vector>(pass: &Pass, first: usize, mut target: &mut [u8]) {
    let Pass { chain, sizes, inputs, .. } = pass;
    let (rank, bytes) = (sizes.len(), chain.result.bytes());
    let (height, width) = (sizes[rank - 2], sizes[rank - 1]);
    let capacity = TILE.min((target.len() / bytes).next_multiple_of(BLOCK));
    let mut scratch = Scratch::new(chain.registers * capacity);
    let mut registers: Vec<_> = scratch.floats_mut().chunks_mut(capacity).collect();
    let mut places = vec![Place::Register; chain.registers];
    let data: Vec<_> = inputs.iter().map(|input| input.as_ref().map(|view| (view, view.data::<u8>()))).collect();
    let is_splat: Vec<_> = inputs
        .iter()
        .map(|input| input.as_ref().is_some_and(|view| view.strides.iter().all(|&stride| stride == 0)))
        .collect();
    // What each input's register holds: an offset, and rows and columns from there.
    let mut loaded = vec![(0, 0, 0); inputs.len()];
    let Some((last, earlier)) = chain.instructions.split_last() else { return };
    // Whole blocks need no copy, so a tile has a number of rows that fills them, if it can.
    let (most_rows, even_rows) = ((TILE / width).max(1), BLOCK >> width.trailing_zeros().min(BLOCK.ilog2()));
    let most_rows = if most_rows >= even_rows { most_rows - most_rows % even_rows } else { most_rows };
    let mut index = vec![0; rank];
    index.iter_mut().zip(sizes).rev().fold(first, |rest, (index, size)| {
        *index = rest % size;
        rest / size
    });
    while !target.is_empty() {
        let left = target.len() / bytes;
        let columns = (width - index[rank - 1]).min(TILE).min(left);
        let mut rows = if columns < width { 1 } else { most_rows.min(height - index[rank - 2]) };
        if rows * columns > left {
            rows = left / columns;
        }
        let (count, padded) = (rows * columns, (rows * columns).next_multiple_of(BLOCK));
        let tile;
        (tile, target) = std::mem::take(&mut target).split_at_mut(count * bytes);
        let is_direct = bytes == 4 && count == padded;

        for (input, source) in data.iter().enumerate() {
            let register = &mut *registers[input];
            let Some((view, source)) = *source else {
                let is_apart = is_direct && !last.operands.contains(&input);
                places[input] = if is_apart { Place::Target } else { Place::Register };
                if !is_apart {
                    register[..count].copy_from_slice(bytemuck::cast_slice(tile));
                }
                continue;
            };
            if matches!(places[input], Place::Repeated) && is_splat[input] {
                continue;
            }
            let (scalar, down, across) = (view.scalar(), view.strides[rank - 2], view.strides[rank - 1]);
            let offset: usize = index.iter().zip(&view.strides).map(|(index, stride)| index * stride).sum();
            let is_one_run = rows == 1 || down == across * columns;
            let (place, extent) = match across {
                0 if is_one_run => (Place::Repeated, (offset, 0, BLOCK)),
                1 if is_one_run && scalar.bytes() == 4 && count == padded => {
                    places[input] = Place::Memory(&bytemuck::cast_slice(source)[offset..offset + count]);
                    continue;
                }
                _ => (Place::Register, if is_one_run { (offset, 1, count) } else { (offset, rows, columns) }),
            };
            places[input] = place;
            if std::mem::replace(&mut loaded[input], extent) != extent {
                for row in 0..extent.1.max(1) {
                    let run = &source[(offset + row * down) * scalar.bytes()..];
                    lanes::load(scalar, run, across, &mut register[row * extent.2..][..extent.2]);
                }
            }
        }

        for (position, instruction) in chain.instructions.iter().enumerate() {
            let result = std::mem::take(&mut registers[instruction.result]);
            let (written, old): (&mut [f32], &[u8]) = if is_direct && position == earlier.len() {
                (bytemuck::cast_slice_mut(tile), &[])
            } else {
                (&mut result[..padded], tile)
            };
            let mut operands = [&[][..]; 3];
            for (operand, &register) in operands.iter_mut().zip(&instruction.operands) {
                *operand = match places[register] {
                    Place::Register => &registers[register][..padded],
                    Place::Repeated => &registers[register][..BLOCK],
                    Place::Memory(lanes) => lanes,
                    Place::Target => bytemuck::cast_slice(old),
                };
            }
            lanes::apply::<V>(&instruction.lane, operands, written);
            registers[instruction.result] = result;
        }
        if !is_direct {
            lanes::store(chain.result, registers[last.result], tile);
        }

        index[rank - 2] += rows - 1;
        index[rank - 1] += columns;
        for axis in (1..rank).rev() {
            if index[axis] == sizes[axis] {
                (index[axis], index[axis - 1]) = (0, index[axis - 1] + 1);
            }
        }
    }
}
