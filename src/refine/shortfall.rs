//! Why a unit gets less than the effort asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::units::{Unit, UnitId};
use crate::wording;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Shortfall {
    Unusual,
    UnlikeUses,
    Domain,
    TooFewRows,
    NotFinite,
    Singular,
    TooWide,
    NoGain,
}

impl Shortfall {
    fn text(self) -> &'static str {
        match self {
            Self::Unusual => "since the unit is not one matrix times one float input",
            Self::UnlikeUses => "since the units that share the weight read their inputs in different ways",
            Self::Domain => "since a correction could take a logarithm, a root or a divisor out of its domain",
            Self::TooFewRows => "since there are too few samples to do better",
            Self::NotFinite => "since the input holds values that are not finite",
            Self::Singular => "since the input's covariance is singular",
            Self::TooWide => "since the input is too wide to learn its covariance from these samples",
            Self::NoGain => "since nothing else did better on the rows that were held out",
        }
    }
}

#[derive(Default)]
pub struct Shortfalls(BTreeMap<Shortfall, Vec<UnitId>>);

impl Shortfalls {
    pub fn add<'a>(&mut self, shortfall: Shortfall, units: impl IntoIterator<Item = &'a UnitId>) {
        self.0.entry(shortfall).or_default().extend(units);
    }

    /// One for each reason.
    pub fn notes(self, units: &[Unit]) -> Vec<String> {
        let mut notes = Vec::new();
        for (shortfall, mut ids) in self.0.into_iter().filter(|(_, ids)| !ids.is_empty()) {
            ids.sort();
            let names = wording::list(ids.iter().map(|&id| &units[id].name));
            notes.push(format!("{names}: nearest rounding, {}", shortfall.text()));
        }
        notes
    }
}
