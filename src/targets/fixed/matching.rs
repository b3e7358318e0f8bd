//! Finds the rows of a file's matrix among the channels of the model's weights, by value.
//!
//! A converter may transpose a matrix, permute its rows, and split or stack it. None of that changes a row. Rows are
//! told apart by their signs, most of which also survive rounding and smoothing, so a quantized file can be matched too.

use ndarray::Array1;
use rayon::prelude::*;

use crate::engine::vectorized;
use crate::error::Result;
use crate::ir::Index;
use crate::model::Constants;
use crate::model::units::WeightId;
use crate::rewrite::StoredRows;
use crate::transform::Network;

/// The weights at the start of a row that stand for it in the search among all channels.
const SKETCHED: usize = 256;

/// Of the signs that a row is sure of. An unrelated channel differs in half of them.
const MOST_WRONG_SIGNS: f32 = 0.3;

/// Of a matrix's rows, which may be unlike their channels.
const MOST_STRAY_ROWS: f32 = 0.01;

/// Rows times channels, up to which each row is tried against each channel.
const MOST_PAIRS: usize = 1 << 31;

/// Where the rows of a matrix lie in the model.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub weight: WeightId,
    /// For each row.
    pub channels: Vec<usize>,
}

/// How a matrix in floats compares with the weight that it has been matched to.
#[derive(Clone, Copy, PartialEq)]
pub enum Likeness {
    /// But for the rounding to 16 bits.
    Equal,
    /// The converter has multiplied it by something.
    Scaled,
    /// As that of a fine-tuned model is.
    Altered,
}

/// The model's weights.
pub struct Catalogue {
    weights: Vec<Entry>,
}

struct Entry {
    id: WeightId,
    channels: StoredRows,
    sketches: Vec<Sketch>,
}

type Sketch = [u64; SKETCHED / 64];

/// A bit for each weight.
struct Signs<Bits> {
    negative: Bits,
    /// Large enough for rounding to have kept its sign.
    sure: Bits,
}

impl<Bits: AsRef<[u64]> + AsMut<[u64]> + Clone> Signs<Bits> {
    fn of(weights: &[f32], zeros: Bits) -> Self {
        let least = ndarray::aview1(weights).abs().sum() / weights.len() as f32 / 2.0;
        let (mut negative, mut sure) = (zeros.clone(), zeros);
        vectorized(
            #[inline(always)]
            || {
                for ((weights, negative), sure) in weights.chunks(64).zip(negative.as_mut()).zip(sure.as_mut()) {
                    for (bit, weight) in weights.iter().enumerate() {
                        *negative |= u64::from(*weight < 0.0) << bit;
                        *sure |= u64::from(weight.abs() > least) << bit;
                    }
                }
            },
        );
        Self { negative, sure }
    }

    fn sure_count(&self) -> u32 {
        self.sure.as_ref().iter().map(|word| word.count_ones()).sum()
    }

    #[inline(always)]
    fn distance(&self, negative: &Bits) -> u32 {
        let words = self.negative.as_ref().iter().zip(self.sure.as_ref()).zip(negative.as_ref());
        words.map(|((own, sure), other)| ((own ^ other) & sure).count_ones()).sum()
    }

    fn is_near(&self, distance: u32) -> bool {
        distance as f32 <= MOST_WRONG_SIGNS * self.sure_count() as f32
    }

    fn distances(&self, channels: &[Bits]) -> Vec<u32> {
        let mut distances = vec![0; channels.len()];
        vectorized(
            #[inline(always)]
            || {
                for (distance, negative) in distances.iter_mut().zip(channels) {
                    *distance = self.distance(negative);
                }
            },
        );
        distances
    }

    /// The distance and the number of the nearest of `channels`.
    fn nearest(&self, channels: &[Bits]) -> Option<(u32, usize)> {
        self.distances(channels).into_iter().zip(0..).min()
    }

    /// The channels that are about as near as the nearest. A row of zeros has none.
    fn shortlist(&self, channels: &[Bits]) -> Vec<usize> {
        const MOST_TWINS: usize = 64;
        let distances = self.distances(channels);
        let bound = distances.iter().min().map_or(0, |least| least + self.sure_count().div_ceil(20));
        let mut twins: Vec<_> = (0..channels.len()).filter(|&channel| distances[channel] < bound).collect();
        twins.sort_by_key(|&channel| distances[channel]);
        twins.truncate(MOST_TWINS);
        twins
    }
}

fn sketches_of(rows: &StoredRows) -> Vec<Signs<Sketch>> {
    (0..rows.count()).into_par_iter().map(|row| Signs::of(&rows.start_of(row, SKETCHED), Sketch::default())).collect()
}

fn signs_of(rows: &StoredRows) -> Vec<Signs<Vec<u64>>> {
    (0..rows.count()).into_par_iter().map(|row| Signs::of(&rows.row(row), vec![0; rows.width().div_ceil(64)])).collect()
}

impl Catalogue {
    pub fn new(network: &Network) -> Result<Self> {
        let index = Index::new(&network.model.function);
        let (constants, mut weights) = (Constants::new(&index), Vec::new());
        for unit in network.weights.iter().map(|weight| &network.units[weight.uses[0]]) {
            let (Some(id), Some((_, view))) = (unit.weight_id, unit.weight()) else { continue };
            let channels = StoredRows { kind: None, data: view.by_channel(&constants)? };
            let sketches = if view.len() == 0 { Vec::new() } else { sketches_of(&channels) };
            weights.push(Entry { id, channels, sketches: sketches.into_iter().map(|signs| signs.negative).collect() });
        }
        Ok(Self { weights })
    }

    /// The model's own values.
    pub fn channels(&self, weight: WeightId) -> &StoredRows {
        &self.weights[weight].channels
    }

    /// `hint` is the weight to try first.
    pub fn find(&self, rows: &StoredRows, hint: Option<WeightId>) -> Option<Place> {
        let fits = |entry: &&Entry| entry.channels.width() == rows.width() && entry.sketches.len() >= rows.count();
        let candidates: Vec<_> = self.weights.iter().filter(fits).collect();
        let sketches = if candidates.is_empty() { Vec::new() } else { sketches_of(rows) };
        let telling: Vec<_> = (0..sketches.len()).filter(|&row| sketches[row].sure_count() > 0).collect();
        let probes = [1, 3, 6].map(|sevenths| telling.get(telling.len() * sevenths / 7).copied());
        let probes = probes.into_iter().collect::<Option<Vec<_>>>()?;

        let nearest_in = |entry: &Entry| -> Vec<_> {
            probes.iter().filter_map(|&row| sketches[row].nearest(&entry.sketches)).collect()
        };
        let place_in = |entry: &Entry| {
            let nearest = nearest_in(entry);
            if !probes.iter().zip(&nearest).all(|(&row, &(distance, _))| sketches[row].is_near(distance)) {
                return None;
            }
            let pairs: Vec<_> = probes.iter().zip(nearest).map(|(&row, (_, channel))| (row, channel)).collect();
            let channels =
                evenly_spaced(&sketches, &entry.sketches, &pairs).or_else(|| permuted(rows, &entry.channels))?;
            Some(Place { weight: entry.id, channels })
        };
        let hinted = candidates.iter().filter(|entry| Some(entry.id) == hint).find_map(|entry| place_in(entry));
        hinted.or_else(|| {
            let total = |entry: &Entry| nearest_in(entry).iter().map(|(distance, _)| distance).sum::<u32>();
            let mut ranked: Vec<_> = candidates.par_iter().map(|entry| (total(entry), entry.id)).collect();
            ranked.sort_unstable();
            // Among many short rows, a few are near by chance.
            ranked.iter().take(4).find_map(|&(_, weight)| place_in(&self.weights[weight]))
        })
    }

    pub fn likeness(&self, rows: &StoredRows, place: &Place) -> Likeness {
        const ROUNDING: f32 = 1.0 / 256.0;
        const LEAST_HALF: f32 = 1.0 / (1 << 24) as f32;
        const LEAST_SCALING: f32 = 0.02;
        let pair = |row: usize| (rows.row(row), self.channels(place.weight).row(place.channels[row]));
        let differs = |&row: &usize| {
            let (stored, own) = pair(row);
            let is_off = |(stored, own): (&f32, &f32)| (stored - own).abs() > ROUNDING * own.abs() + LEAST_HALF;
            stored.iter().zip(&own).map(is_off).fold(false, |any, is_off| any | is_off)
        };
        let Some(row) = (0..rows.count()).into_par_iter().find_first(differs) else { return Likeness::Equal };
        let (stored, own) = pair(row);
        let [stored, own] = [&stored, &own].map(|row| ndarray::aview1(row));
        if (stored.dot(&own) / own.dot(&own) - 1.0).abs() > LEAST_SCALING {
            Likeness::Scaled
        } else {
            Likeness::Altered
        }
    }
}

/// The channels, if they follow each other at one step. `pairs` has a few rows, each with its nearest channel.
fn evenly_spaced(rows: &[Signs<Sketch>], channels: &[Sketch], pairs: &[(usize, usize)]) -> Option<Vec<usize>> {
    let step = |(from, to): (&(usize, usize), &(usize, usize))| to.1.checked_sub(from.1)?.checked_div(to.0 - from.0);
    let steps = [1].into_iter().chain(pairs.iter().zip(&pairs[1..]).filter_map(step)).filter(|&step| step > 0);
    // A table's rows may have near twins, so the nearest is not always the one.
    let guesses = steps.flat_map(|step| pairs.iter().chain([&(0, 0)]).map(move |&pair| (step, pair)));
    let mut runs = guesses.filter_map(|(step, (row, channel))| {
        let run = (channel.checked_sub(step * row)?..channels.len()).step_by(step).take(rows.len());
        (run.len() == rows.len()).then(|| run.collect::<Vec<_>>())
    });
    runs.find(|run| {
        has_few_strays(rows.iter().zip(run).map(|(row, &channel)| row.is_near(row.distance(&channels[channel]))))
    })
}

/// The nearest channel of each row. Real models have rows that share nearly all signs, and there the values decide.
fn permuted(rows: &StoredRows, channels: &StoredRows) -> Option<Vec<usize>> {
    if rows.count() * channels.count() > MOST_PAIRS {
        return None;
    }
    let (signs, negatives) = (signs_of(rows), Vec::from_iter(signs_of(channels).into_iter().map(|all| all.negative)));
    let shortlists: Vec<_> = signs.par_iter().map(|row| row.shortlist(&negatives)).collect();
    let factors = factors_between(rows, channels, &shortlists);
    let ranked = |(row, shortlist): (usize, Vec<usize>)| {
        let stored = Array1::from(rows.row(row));
        let distance = |channel: usize| (Array1::from(channels.row(channel)) * &factors - &stored).pow2().sum();
        shortlist.into_iter().map(|channel| (distance(channel), row, channel)).collect::<Vec<_>>()
    };
    let mut pairs: Vec<_> = shortlists.into_par_iter().enumerate().flat_map(ranked).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (mut found, mut is_taken) = (vec![None; rows.count()], vec![false; channels.count()]);
    for (_, row, channel) in pairs {
        if found[row].is_none() && !is_taken[channel] {
            (found[row], is_taken[channel]) = (Some(channel), true);
        }
    }
    // A row of zeros takes what is left.
    let mut free = (0..channels.count()).filter(|&channel| !is_taken[channel]);
    let found: Vec<_> = found.into_iter().map(|channel| channel.or_else(|| free.next())).collect::<Option<_>>()?;
    let are_near = signs.iter().zip(&found).map(|(row, &channel)| row.is_near(row.distance(&negatives[channel])));
    has_few_strays(are_near).then_some(found)
}

/// What smoothing has multiplied each place in a row by, going by the rows that have only one channel on their list.
fn factors_between(rows: &StoredRows, channels: &StoredRows, shortlists: &[Vec<usize>]) -> Array1<f32> {
    let mut sums = [(); 2].map(|()| Array1::from_elem(rows.width(), f32::MIN_POSITIVE));
    for (row, shortlist) in shortlists.iter().enumerate() {
        if let [channel] = shortlist[..] {
            let own = Array1::from(channels.row(channel));
            sums[0] += &(Array1::from(rows.row(row)) * &own);
            sums[1] += &own.pow2();
        }
    }
    &sums[0] / &sums[1]
}

fn has_few_strays(rows_are_near: impl ExactSizeIterator<Item = bool>) -> bool {
    let most = MOST_STRAY_ROWS * rows_are_near.len() as f32;
    rows_are_near.filter(|is_near| !is_near).count() as f32 <= most
}
