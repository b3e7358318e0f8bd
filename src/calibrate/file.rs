//! The statistics file, which `schemas/statistics.proto` describes.

use prost::Message;

use super::exact_sum::ExactSum;
use super::histogram::{BINS, HALF, Histogram, LEAST_EXPONENT};
use super::summary::{Extremes, Summary};
use super::{Fingerprint, Shards, Statistics};
use crate::data::ColumnNames;
use crate::error::{Result, error};
use crate::flag::CALIB;
use crate::options::Shard;
use crate::solve::CEILING;

mod schema {
    include!(concat!(env!("OUT_DIR"), "/quantize.rs"));
}

const FORMAT: &str = "quantize.statistics";
const VERSION: u32 = 3;

impl Statistics {
    pub fn encode(&self) -> Vec<u8> {
        let Fingerprint { operations, details } = self.fingerprint;
        let shard = |Shard { index, count }| schema::Shard { index: index as u64, count: count as u64 };
        let message = schema::Statistics {
            format: FORMAT.into(),
            // The oldest that has all these fields, so that older releases read what they can.
            version: match (details, &self.column_order) {
                (None, _) => 1,
                (Some(_), None) => 2,
                (Some(_), Some(_)) => VERSION,
            },
            fingerprint: operations,
            samples: self.samples,
            tensors: self.tensors.iter().map(|(name, summary)| encode_summary(name, summary)).collect(),
            tensor_count: Some(self.tensors.len() as u64),
            shards: self.shards.iter().map(shard).collect(),
            details_fingerprint: details,
            column_order: self.column_order.as_ref().map(encode_column_order),
        };
        message.encode_to_vec()
    }

    /// Equal for equal statistics.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.encode())
    }

    /// True if `bytes` start as a statistics file of any version does.
    pub fn is_encoded(bytes: &[u8]) -> bool {
        bytes.starts_with(&schema::Statistics { format: FORMAT.into(), ..Default::default() }.encode_to_vec())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if !Self::is_encoded(bytes) {
            return Err(error!("this is not a statistics file")
                .help(format!("`quantize calibrate` writes one; pass samples with {CALIB}")));
        }
        let damaged = || error!("the statistics file is damaged or cut short").help("run `quantize calibrate` again");
        let message = schema::Statistics::decode(bytes).map_err(|_| damaged())?;
        if message.version > VERSION {
            let version = message.version;
            return Err(error!(
                "these statistics have version {version}, and this release reads up to version {VERSION}"
            )
            .help("upgrade quantize, or run `quantize calibrate` again"));
        }
        // Each version's last field shows that the file is whole.
        let has_last_field = match message.version {
            0 | 1 => true,
            2 => message.details_fingerprint.is_some(),
            _ => message.column_order.is_some(),
        };
        if !has_last_field || message.tensor_count != Some(message.tensors.len() as u64) {
            return Err(damaged());
        }

        let tensors = message.tensors.iter().map(|tensor| Some((tensor.name.clone(), decode_summary(tensor)?)));
        let shards: Option<Vec<_>> = message.shards.iter().map(decode_shard).collect();
        Ok(Self {
            fingerprint: Fingerprint { operations: message.fingerprint, details: message.details_fingerprint },
            samples: message.samples,
            tensors: tensors.collect::<Option<_>>().ok_or_else(damaged)?,
            shards: Shards::new(shards.ok_or_else(damaged)?),
            column_order: message
                .column_order
                .map(|order| order.inputs.into_iter().map(|input| input.columns).collect()),
        })
    }
}

fn encode_column_order(order: &ColumnNames) -> schema::ColumnOrder {
    let inputs = order.iter().map(|columns| schema::column_order::Input { columns: columns.clone() });
    schema::ColumnOrder { inputs: inputs.collect() }
}

fn decode_shard(shard: &schema::Shard) -> Option<Shard> {
    let (index, count) = (shard.index.try_into().ok()?, shard.count.try_into().ok()?);
    (index < count).then_some(Shard { index, count })
}

fn encode_summary(name: &str, summary: &Summary) -> schema::TensorStatistics {
    let (first_bin, counts) = summary.histogram.occupied();
    let unreached = schema::TensorStatistics { name: name.into(), ..Default::default() };
    if summary.samples == 0 {
        return unreached;
    }
    schema::TensorStatistics {
        samples: summary.samples,
        min: summary.extremes.min,
        max: summary.extremes.max,
        zeros: summary.histogram.zeros,
        exponent: summary.histogram.exponent,
        first_bin,
        counts: counts.to_vec(),
        min_sum: summary.min_sum.0.to_vec(),
        max_sum: summary.max_sum.0.to_vec(),
        ..unreached
    }
}

fn decode_summary(tensor: &schema::TensorStatistics) -> Option<Summary> {
    if tensor.samples == 0 {
        return Some(Summary::default());
    }
    let mut counts = vec![0; BINS];
    let first = HALF.checked_add_signed(tensor.first_bin as isize)?;
    counts.get_mut(first..first + tensor.counts.len())?.copy_from_slice(&tensor.counts);
    let sum = |entries: &[i64]| entries.try_into().ok().map(ExactSum);
    let summary = Summary {
        samples: tensor.samples,
        extremes: Extremes { min: tensor.min, max: tensor.max },
        min_sum: sum(&tensor.min_sum)?,
        max_sum: sum(&tensor.max_sum)?,
        histogram: Histogram { exponent: tensor.exponent, counts, zeros: tensor.zeros },
    };
    summary.is_plausible().then_some(summary)
}

impl Summary {
    /// What a reader checks before it trusts numbers from a file.
    pub(super) fn is_plausible(&self) -> bool {
        let Extremes { min, max } = self.extremes;
        let is_ordered = self.samples == 0 || (-CEILING < min && min <= max && max < CEILING);
        is_ordered && (LEAST_EXPONENT..=100).contains(&self.histogram.exponent)
    }
}
