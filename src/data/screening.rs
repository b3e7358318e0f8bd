//! Looks through the inputs of all samples, before the work starts, for values that would spoil it.

use super::{Dataset, Sample, SampleKind};
use crate::engine;
use crate::error::Result;
use crate::model::Input;
use crate::solve::CEILING;
use crate::wording::{count, list};

/// A value is an outlier if it is this many times larger than the next smaller one. Ranges that must
/// hold it leave everything else 4 bits fewer.
const OUTLIER_RATIO: f32 = 20.0;

/// Fewer samples do not show what is usual.
const FEWEST_SAMPLES: usize = 8;

/// Rows of up to this many features are tables, whose columns each have a scale of their own.
const WIDEST_TABLE: usize = 64;

#[derive(Default)]
pub struct Screening {
    /// The positions of the samples with a NaN among their inputs.
    pub with_nan: Vec<usize>,
    /// One for each input that has outliers, naming their samples.
    pub warnings: Vec<String>,
}

/// What one sample shows.
struct Peaks {
    has_nan: bool,
    /// By input, then by column: the value of greatest magnitude.
    values: Vec<Vec<f32>>,
}

pub fn screen(samples: &Dataset, inputs: &[Input]) -> Result<Screening> {
    let mut screening = Screening::default();
    // Pixels, sounds and token ids are bounded.
    if matches!(samples.kind(), SampleKind::Images | SampleKind::Sounds | SampleKind::Text) {
        return Ok(screening);
    }
    // By input, then by column, then by sample.
    let mut series: Vec<Vec<Vec<f32>>> = inputs.iter().map(|input| vec![Vec::new(); columns_of(input)]).collect();
    let measure = |number: usize| Ok(peaks_of(&samples.load(number)?, inputs));
    engine::map_samples(samples.len(), measure, |number, peaks| {
        if peaks.has_nan {
            screening.with_nan.push(number);
        }
        for (column, peak) in series.iter_mut().flatten().zip(peaks.values.concat()) {
            column.push(peak);
        }
        Ok(())
    })?;
    for (input, columns) in inputs.iter().zip(&series) {
        screening.warnings.extend(outlier_warning(samples, input, columns)?);
    }
    Ok(screening)
}

/// Into how many columns an input is divided; none unless it holds floats.
fn columns_of(input: &Input) -> usize {
    match *input.dims() {
        _ if !input.ty.is_float() => 0,
        [Some(width @ 1..=WIDEST_TABLE)] | [_, Some(width @ 1..=WIDEST_TABLE)] => width,
        _ => 1,
    }
}

fn peaks_of(sample: &Sample, inputs: &[Input]) -> Peaks {
    let mut peaks = Peaks { has_nan: false, values: Vec::new() };
    for (input, tensor) in inputs.iter().zip(&sample.inputs).filter(|(input, _)| columns_of(input) > 0) {
        let mut columns = vec![0f32; columns_of(input)];
        for row in tensor.to_f32().chunks(columns.len()) {
            for (peak, &value) in columns.iter_mut().zip(row) {
                peaks.has_nan |= value.is_nan();
                // Infinities and mask sentinels set no range.
                if value.abs() > peak.abs() && value.abs() < CEILING {
                    *peak = value;
                }
            }
        }
        peaks.values.push(columns);
    }
    peaks
}

/// The greatest usual magnitude among `peaks`, if some lie far above it. At most half are outliers.
fn usual_limit(peaks: &[f32]) -> Option<f32> {
    let mut sizes: Vec<_> = peaks.iter().map(|peak| peak.abs()).filter(|&size| size > 0.0).collect();
    if sizes.len() < FEWEST_SAMPLES {
        return None;
    }
    sizes.sort_by(f32::total_cmp);
    let gap = sizes[sizes.len() / 2..].windows(2).find(|pair| pair[1] > OUTLIER_RATIO * pair[0])?;
    Some(gap[0])
}

fn outlier_warning(samples: &Dataset, input: &Input, columns: &[Vec<f32>]) -> Result<Option<String>> {
    /// As many as a message lists.
    const NAMED: usize = 8;
    let mut outliers = Vec::new();
    for peaks in columns {
        let Some(limit) = usual_limit(peaks) else { continue };
        let beyond = peaks.iter().enumerate().filter(|(_, peak)| peak.abs() > limit);
        outliers.extend(beyond.map(|(sample, &peak)| (sample, peak, limit)));
    }
    outliers.sort_by_key(|&(sample, ..)| sample);
    outliers.dedup_by_key(|&mut (sample, ..)| sample);
    let Some(&(_, value, limit)) = outliers.first() else { return Ok(None) };

    let mut names = Vec::new();
    for &(sample, ..) in outliers.iter().take(NAMED) {
        names.push(samples.load(sample)?.name);
    }
    let mut warning =
        format!("{} gives input {input} the value {value}, where other samples stay within ±{limit}", names[0]);
    if outliers.len() > 1 {
        warning += &format!("; {} are like that, among them {}", count(outliers.len(), "sample"), list(&names));
    }
    Ok(Some(warning + ". If it marks a missing value, remove or repair the sample: it spoils ranges and figures"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Scalar, Tensor, Type};

    #[test]
    fn a_wide_input_is_screened_as_a_whole_and_masks_are_no_outliers() {
        let sample = |number: usize| {
            let mut values = vec![1.0; 100];
            values[number] = [f32::NAN, f32::MIN, 500.0, -999.0].get(number).copied().unwrap_or(2.0);
            Sample { name: format!("s{number}"), inputs: vec![Tensor::new(&[1, 100], values)] }
        };
        let ty = Type::tensor(&[1, 100], Scalar::F32);
        let input = Input { position: 0, names: vec!["arg0".into()], ty, table_rows: None };
        let found = screen(&Dataset::from_samples((0..20).map(sample).collect()), &[input]).unwrap();
        assert_eq!(found.with_nan, [0]);
        let warning = &found.warnings[0];
        assert!(
            warning.starts_with("s2 ") && warning.contains("2 samples are like that, among them s2, s3."),
            "{warning}"
        );
    }

    #[test]
    fn only_a_wide_gap_above_the_median_makes_outliers() {
        let usual: Vec<_> = (1..=20).map(|step| step as f32 / 10.0).collect();
        assert_eq!(usual_limit(&usual), None);
        assert_eq!(usual_limit(&[&usual[..], &[-99.0, -9999.0]].concat()), Some(2.0));
        let growing: Vec<_> = (0..20).map(|step| 3f32.powi(step)).collect();
        assert_eq!(usual_limit(&growing), None);
        assert_eq!(usual_limit(&[&[1e-6, 0.0, 0.0][..], &usual].concat()), None);
    }
}
