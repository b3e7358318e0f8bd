//! Moves elements of any type between strided layouts.

use bytemuck::Pod;

use super::buffer::Buffer;
use super::kernels::simd::Level;
use super::kernels::transpose::transpose;
use super::parallel;
use super::view::{View, offsets};
use quantize_ir::{pick, row_major_strides};

/// Calls a function that is generic over the element, with a type of the right width.
macro_rules! by_width {
    ($view:expr, $function:ident($($argument:expr),*)) => {
        match $view.scalar().bytes() {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<f32>($($argument),*),
            8 => $function::<[u32; 2]>($($argument),*),
            _ => $function::<[u32; 4]>($($argument),*),
        }
    };
}

/// The elements of `source` in row-major order.
pub fn gathered(source: &View) -> Buffer {
    let mut target = Buffer::new(source.scalar(), source.len());
    write(source, &mut target, &row_major_strides(&source.shape), 0);
    target
}

/// Puts each element of `source` at `start + index · strides` of `target`.
pub fn write(source: &View, target: &mut Buffer, strides: &[usize], start: usize) {
    if source.len() > 0 {
        by_width!(source, write_as(source, target, strides, start));
    }
}

/// One axis of a copy.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: usize,
    to: usize,
}

fn write_as<T: Pod + Send + Sync>(source: &View, target: &mut Buffer, strides: &[usize], start: usize) {
    let mut order: Vec<_> = (0..source.rank()).filter(|&axis| source.shape[axis] != 1).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
    let mut axes: Vec<Axis> = Vec::new();
    for axis in order {
        let inner = Axis { size: source.shape[axis], from: source.strides[axis], to: strides[axis] };
        match axes.last_mut() {
            Some(outer) if (outer.from, outer.to) == (inner.size * inner.from, inner.size * inner.to) => {
                *outer = Axis { size: outer.size * inner.size, ..inner };
            }
            _ => axes.push(inner),
        }
    }
    let (data, target) = (source.data::<T>(), &mut target.data_mut::<T>()[start..]);
    let Some(&outer) = axes.first() else { return target[0] = data[0] };
    let share = parallel::share(outer.size, 8 * source.len());
    let parts = target.chunks_mut(share * outer.to).zip((0..outer.size).step_by(share));
    parallel::for_each(parts, |(target, first)| {
        let mut axes = axes.clone();
        axes[0].size = share.min(outer.size - first);
        // A transpose goes fastest with the source's consecutive axis next to the target's.
        if let Some(position) = axes[..axes.len() - 1].iter().position(|axis| axis.from == 1) {
            let last = axes.len() - 1;
            axes[position..last].rotate_left(1);
        }
        copy_axes(&data[first * outer.from..], target, &axes);
    });
}

fn copy_axes<T: Pod>(source: &[T], target: &mut [T], axes: &[Axis]) {
    match *axes {
        [] => target[0] = source[0],
        [Axis { size, from: 1, to: 1 }] => target[..size].copy_from_slice(&source[..size]),
        [Axis { size, from: 0, to: 1 }] => target[..size].fill(source[0]),
        [Axis { size, from, to }] => {
            for index in 0..size {
                target[index * to] = source[index * from];
            }
        }
        [rows @ Axis { from: 1, .. }, columns @ Axis { to: 1, from: 2.., .. }] => {
            transpose(Level::best(), source, columns.from, target, rows.to, [columns.size, rows.size]);
        }
        [outer, ref inner @ ..] => {
            for index in 0..outer.size {
                copy_axes(&source[index * outer.from..], &mut target[index * outer.to..], inner);
            }
        }
    }
}

/// For each of `starts`, which count from the first element of `window`, the elements of the window
/// moved there. The result has one more axis in front.
pub fn windows_at(window: &View, starts: &[usize]) -> View {
    let mut target = Buffer::new(window.scalar(), starts.len() * window.len());
    if window.len() > 0 {
        by_width!(window, take_as(window, starts, &mut target));
    }
    View::row_major(target, &[&[starts.len()], &window.shape[..]].concat())
}

/// The elements at the row-major `positions` of `source`.
pub fn take(source: &View, positions: &[usize]) -> View {
    windows_at(&source.contiguous().permuted(&[]), positions)
}

fn take_as<T: Pod>(window: &View, starts: &[usize], target: &mut Buffer) {
    let (source, slices) = (window.data::<T>(), target.data_mut::<T>().chunks_mut(window.len()));
    if window.len() > 1 && window.is_row_major() {
        for (slice, &start) in slices.zip(starts) {
            slice.copy_from_slice(&source[start..][..slice.len()]);
        }
        return;
    }
    let offsets = offsets(&window.shape, &window.strides);
    for (slice, start) in slices.zip(starts) {
        for (element, offset) in slice.iter_mut().zip(&offsets) {
            *element = source[start + offset];
        }
    }
}

/// Writes the elements of `source`, in row-major order, to `positions` of `target`.
pub fn put(source: &View, target: &mut Buffer, positions: &[usize]) {
    by_width!(source, put_as(&source.contiguous(), target, positions));
}

fn put_as<T: Pod>(source: &View, target: &mut Buffer, positions: &[usize]) {
    let target = target.data_mut::<T>();
    for (&position, &element) in positions.iter().zip(source.data()) {
        target[position] = element;
    }
}

/// The strides of a buffer that holds the axes of `shape` in `order`, outermost first.
pub fn strides_in_order(shape: &[usize], order: &[usize]) -> Vec<usize> {
    pick(&row_major_strides(&pick(shape, order)), &quantize_ir::inverse_permutation(order))
}
