//! Prints locations through aliases, which follow the module.

use std::collections::HashMap;

use super::{Printer, emit};
use quantize_ir::{Location, LocationKind};

#[derive(Default)]
pub struct LocationAliases {
    /// Each comes after its parts.
    locations: Vec<Location>,
    numbers: HashMap<*const LocationKind, usize>,
}

impl LocationAliases {
    fn get(&self, kind: &LocationKind) -> Option<usize> {
        self.numbers.get(&std::ptr::from_ref(kind)).copied()
    }

    /// Numbers `location` and its parts, without recursion since inlining makes long chains.
    fn add(&mut self, location: &Location) {
        let mut pending = vec![(location, false)];
        while let Some((location, has_parts)) = pending.pop() {
            let Some(kind) = location.kind().filter(|kind| self.get(kind).is_none()) else { continue };
            if has_parts {
                self.numbers.insert(kind, self.locations.len());
                self.locations.push(location.clone());
                continue;
            }
            pending.push((location, true));
            match kind {
                LocationKind::File { .. } => {}
                LocationKind::Name { child, .. } => pending.push((child, false)),
                LocationKind::CallSite { callee, caller } => pending.extend([(caller, false), (callee, false)]),
                LocationKind::Fused { parts, .. } => pending.extend(parts.iter().rev().map(|part| (part, false))),
            }
        }
    }
}

impl Printer<'_> {
    /// ` loc(#loc1)`, unless the location is unknown.
    pub(super) fn trailing_location(&mut self, location: &Location) {
        if location.kind().is_some() {
            self.location_aliases.add(location);
            self.put(" loc(");
            self.location_alias(location);
            self.put(")");
        }
    }

    fn location_alias(&mut self, location: &Location) {
        match location.kind().and_then(|kind| self.location_aliases.get(kind)) {
            Some(number) => emit!(self, "#loc{number}"),
            None => self.put("unknown"),
        }
    }

    pub(super) fn define_location_aliases(&mut self) {
        let locations = std::mem::take(&mut self.location_aliases.locations);
        for (number, kind) in locations.iter().filter_map(Location::kind).enumerate() {
            emit!(self, "#loc{number} = loc(");
            self.location(kind);
            self.put(")\n");
        }
    }

    fn location(&mut self, kind: &LocationKind) {
        match kind {
            LocationKind::File { name, start: (line, column), end } => {
                self.string(name);
                emit!(self, ":{line}:{column}");
                match end {
                    Some((last_line, last_column)) if last_line == line => emit!(self, " to :{last_column}"),
                    Some((last_line, last_column)) => emit!(self, " to {last_line}:{last_column}"),
                    None => {}
                }
            }
            LocationKind::Name { name, child } => {
                self.string(name);
                if child.kind().is_some() {
                    self.put("(");
                    self.location_alias(child);
                    self.put(")");
                }
            }
            LocationKind::CallSite { callee, caller } => {
                self.put("callsite(");
                self.location_alias(callee);
                self.put(" at ");
                self.location_alias(caller);
                self.put(")");
            }
            LocationKind::Fused { metadata, parts } => {
                self.put("fused");
                if let Some(metadata) = metadata {
                    self.put("<");
                    self.attribute(metadata);
                    self.put(">");
                }
                self.put(if parts.is_empty() { "[unknown" } else { "[" });
                self.separated(parts, Self::location_alias);
                self.put("]");
            }
        }
    }
}
