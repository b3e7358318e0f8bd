//! Where an operation came from: in the exporter's source, and in the file that we read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Attribute;

/// A place in the module's own text, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// A `loc(...)`. Exporters share long chains between many operations, and so do clones of this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Location(Option<Arc<LocationKind>>);

#[derive(Debug, PartialEq)]
pub enum LocationKind {
    /// `"file":1:2`, perhaps followed by `to 3:4`.
    File {
        name: Arc<[u8]>,
        start: (u64, u64),
        end: Option<(u64, u64)>,
    },
    Name {
        name: Arc<[u8]>,
        child: Location,
    },
    CallSite {
        callee: Location,
        caller: Location,
    },
    Fused {
        metadata: Option<Attribute>,
        parts: Vec<Location>,
    },
}

impl Location {
    pub const UNKNOWN: Self = Self(None);

    /// `None` is `loc(unknown)`.
    pub fn kind(&self) -> Option<&LocationKind> {
        self.0.as_deref()
    }

    /// The name that the location starts with, as on a named argument.
    pub fn name(&self) -> Option<&str> {
        match self.kind()? {
            LocationKind::Name { name, .. } => str::from_utf8(name).ok(),
            _ => None,
        }
    }

    /// This location as reached through a call at `caller`.
    pub fn called_from(&self, caller: &Self) -> Self {
        match (self.kind(), caller.kind()) {
            (None, _) => caller.clone(),
            (_, None) => self.clone(),
            _ => LocationKind::CallSite { callee: self.clone(), caller: caller.clone() }.into(),
        }
    }
}

impl From<LocationKind> for Location {
    fn from(kind: LocationKind) -> Self {
        Self(Some(Arc::new(kind)))
    }
}
