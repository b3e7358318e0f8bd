//! Reductions over axes and over windows.

use super::Call;
use super::body::Bound;
use super::elementwise::{Formula, convert};
use super::indexing::combine_at;
use super::movement::{padded, positions};
use crate::buffer::Buffer;
use crate::copy;
use crate::kernels::rows::{Fold, fold_rows};
use crate::kernels::simd::Level;
use crate::kernels::window::{Slide, Sweep, Taps};
use crate::view::{View, offsets};
use quantize_base::error::Result;
use quantize_base::limits::check_size;
use quantize_ir::{Attribute, Scalar, WindowAxis, inverse_permutation, other_axes, pick};

/// The tuned loop that does what `body` does to the `f32` form of its elements, if any.
fn fold_of(body: &Bound) -> Option<Fold> {
    let (formula, scalar): (Formula, _) = (body.body.combiner?, body.body.results[0]);
    let fits_f32 = scalar == Scalar::F32 || scalar.bits() <= 16;
    let folds = [
        ("add", Fold::Sum, scalar == Scalar::F32),
        ("maximum", Fold::Maximum, fits_f32),
        ("minimum", Fold::Minimum, fits_f32),
        ("or", Fold::Maximum, scalar == Scalar::Bool),
        ("and", Fold::Minimum, scalar == Scalar::Bool),
    ];
    folds.into_iter().find(|&(name, _, applies)| applies && formula.is(name)).map(|(_, fold, _)| fold)
}

pub fn reduce(Call { op, inputs, shape, results, bodies }: Call) -> Result<Vec<View>> {
    /// Longer rows are halved first, which takes few applications of the body.
    const LONGEST_IN_TURN: usize = 64;
    let (body, mut axes) = (&bodies[0], op.required("dimensions", Attribute::as_axes)?);
    axes.sort_unstable();
    let mut operands = body.promote(&inputs)?;
    let initial = operands.split_off(results.len());
    check_size(&operands[0].shape, results[0].bytes())?;
    let order = [other_axes(operands[0].rank(), &axes), axes.clone()].concat();
    let (count, mut length) = (shape.iter().product(), pick(&operands[0].shape, &axes).iter().product());
    let mut rows: Vec<_> = operands.iter().map(|view| view.permuted(&order).reshaped(&[count, length])).collect();
    let mut totals: Vec<_> = initial.iter().map(|view| view.broadcast(&[], &[count])).collect();
    if let Some(fold) = fold_of(body).filter(|_| count * length > 0) {
        let mut target = convert(&totals[0], Scalar::F32)?.into_copy();
        fold_rows(Level::best(), fold, convert(&rows[0], Scalar::F32)?.contiguous().data(), length, target.data_mut());
        return Ok(vec![convert(&View::row_major(target, shape), results[0])?]);
    }
    let mut odd_ends = Vec::new();
    while length > LONGEST_IN_TURN {
        if length % 2 == 1 {
            odd_ends.push(rows.iter().map(|view| view.at(1, length - 1)).collect());
        }
        length /= 2;
        let every_other = |first| rows.iter().map(move |view: &View| view.clone().sliced(1, first, length, 2));
        rows = body.apply(every_other(0).chain(every_other(1)).collect())?;
    }
    let columns = (0..length).map(|column| rows.iter().map(|view| view.at(1, column)).collect::<Vec<_>>());
    for column in columns.chain(odd_ends.into_iter().rev()) {
        totals.extend(column);
        totals = body.apply(totals)?;
    }
    Ok(totals.iter().map(|view| view.reshaped(shape)).collect())
}

/// For each element of the window, in row-major order, a view of `shape` that holds that element of every window.
fn taps(
    view: &View,
    filler: &View,
    window: &[WindowAxis],
    shape: &[usize],
) -> Result<impl Iterator<Item = View> + use<>> {
    let padding: Vec<_> = window.iter().map(|axis| (axis.padding, axis.input_dilation - 1)).collect();
    let whole = padded(view, filler, &padding, &view.memory_order())?;
    let sizes: Vec<_> = window.iter().map(|axis| if shape.contains(&0) { 0 } else { axis.size }).collect();
    let scaled = |sizes: &[usize], factor: fn(&WindowAxis) -> usize| -> Vec<_> {
        (0..sizes.len())
            .map(|axis| if sizes[axis] > 1 { whole.strides[axis] * factor(&window[axis]) } else { 0 })
            .collect()
    };
    let (starts, strides) = (offsets(&sizes, &scaled(&sizes, |axis| axis.dilation)), scaled(shape, |axis| axis.stride));
    let shape = shape.to_vec();
    Ok(starts.into_iter().map(move |start| whole.restrided(shape.clone(), strides.clone(), start)))
}

pub fn reduce_window(Call { op, inputs, shape, results, bodies }: Call) -> Result<Vec<View>> {
    let (body, window) = (&bodies[0], WindowAxis::of(op)?);
    let mut operands = body.promote(&inputs)?;
    let initial = operands.split_off(results.len());
    if let Some((fold, initial)) = fold_of(body).zip(initial[0].splat())
        && let Some(pooled) = pool(&operands[0], &window, shape, fold, initial as f32)?
    {
        return Ok(vec![pooled]);
    }
    let all_taps = operands.iter().zip(&initial).map(|(view, filler)| taps(view, filler, &window, shape));
    let mut all_taps = all_taps.collect::<Result<Vec<_>>>()?;
    let mut totals: Vec<_> = initial.iter().map(|view| view.broadcast(&[], shape)).collect();
    while let Some(elements) = all_taps.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>() {
        totals.extend(elements);
        totals = body.apply(totals)?;
    }
    Ok(totals)
}

/// How `axis` moves over `input` elements, if the tuned loops can follow it.
pub fn slide(axis: &WindowAxis, input: usize) -> Option<Slide> {
    let padding =
        usize::try_from(axis.padding[0]).ok().filter(|&padding| axis.input_dilation == 1 && padding < 1 << 31)?;
    let output = axis.places(input);
    (axis.stride.max(axis.dilation) < 1 << 31).then_some(Slide {
        input,
        output,
        window: axis.size,
        stride: axis.stride,
        dilation: axis.dilation,
        padding,
    })
}

/// Pools over one or two axes with the tuned loop, if it applies.
fn pool(view: &View, window: &[WindowAxis], shape: &[usize], fold: Fold, initial: f32) -> Result<Option<View>> {
    let (moving, still): (Vec<_>, Vec<_>) = (0..view.rank())
        .partition(|&axis| window[axis].size > 1 || shape[axis] != view.shape[axis] || window[axis].padding != [0, 0]);
    let slides: Option<Vec<_>> = moving.iter().map(|&axis| slide(&window[axis], view.shape[axis])).collect();
    let slides = match slides.as_deref().filter(|_| (fold != Fold::Sum || initial == 0.0) && view.len() > 0) {
        Some(&[only]) => [Slide::STILL, only],
        Some(&[down, across]) => [down, across],
        _ => return Ok(None),
    };
    // The still axis that is innermost in memory serves as the channels.
    let channel = view.memory_order().into_iter().rfind(|axis| still.contains(axis));
    let batch: Vec<_> = still.iter().copied().filter(|&axis| Some(axis) != channel).collect();
    let order = [&batch[..], &moving, channel.as_slice()].concat();
    let source = convert(view, Scalar::F32)?.permuted(&order).contiguous();
    let mut target = Buffer::new(Scalar::F32, shape.iter().product());
    let channels = channel.map_or(1, |axis| shape[axis]);
    Sweep { source: source.data(), channels, slides, taps: Taps::Folded(fold, initial), finish: None }
        .run(Level::best(), target.data_mut());
    convert(&View::row_major(target, &pick(shape, &order)).permuted(&inverse_permutation(&order)), view.scalar())
        .map(Some)
}

pub fn select_and_scatter(Call { op, inputs, shape, bodies, .. }: Call) -> Result<Vec<View>> {
    let (operand, source) = (inputs[0].contiguous(), &inputs[1]);
    let mut chosen: Vec<Option<usize>> = vec![None; source.len()];
    let tap_positions = taps(&positions(shape), &View::number(Scalar::I64, -1.0), &WindowAxis::of(op)?, &source.shape)?;
    for tap in tap_positions.filter(|_| operand.len() > 0) {
        let candidates: Vec<_> = tap.integers().into_iter().map(|position| usize::try_from(position).ok()).collect();
        let elements =
            |list: &[Option<usize>]| copy::take(&operand, &list.iter().map(|at| at.unwrap_or(0)).collect::<Vec<_>>());
        let stays = bodies[0].holds(vec![elements(&chosen), elements(&candidates)])?;
        for ((chosen, candidate), stays) in chosen.iter_mut().zip(candidates).zip(stays) {
            *chosen = if stays { chosen.or(candidate) } else { candidate.or(*chosen) };
        }
    }
    let [updates, initial] = [source, &inputs[2]].map(|view| bodies[1].promote(std::slice::from_ref(view)));
    combine_at(vec![initial?[0].broadcast(&[], shape)], &chosen, &updates?, &bodies[1])
}
