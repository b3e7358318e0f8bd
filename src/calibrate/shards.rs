//! Which shards of a set of samples some statistics cover.

use std::collections::BTreeSet;

use crate::options::Shard;

/// The shards that still lack others. A complete set is forgotten, so that its merge equals a single run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shards(Vec<Shard>);

impl Shards {
    pub fn new(shards: impl IntoIterator<Item = Shard>) -> Self {
        let mut all = Self::default();
        for shard in shards {
            all.add(shard);
        }
        all
    }

    pub fn add(&mut self, shard: Shard) {
        self.0.insert(self.0.partition_point(|&known| known < shard), shard);
        if self.0.len() < shard.count || self.indices(shard.count).len() < shard.count {
            return;
        }
        let mut removed = BTreeSet::new();
        self.0.retain(|known| known.count != shard.count || !removed.insert(known.index));
    }

    pub fn iter(&self) -> impl Iterator<Item = Shard> + '_ {
        self.0.iter().copied()
    }

    fn indices(&self, count: usize) -> BTreeSet<usize> {
        self.iter().filter(|shard| shard.count == count).map(|shard| shard.index).collect()
    }

    /// Such as `shard 2/3`; `None` if no shard is missing.
    pub fn describe_missing(&self) -> Option<String> {
        const SHOWN: usize = 8;
        let (mut names, mut missing) = (Vec::new(), 0usize);
        for count in self.iter().map(|shard| shard.count).collect::<BTreeSet<_>>() {
            let present = self.indices(count);
            missing = missing.saturating_add(count - present.len());
            let absent = (0..count).filter(|index| !present.contains(index));
            names.extend(absent.take(SHOWN - names.len()).map(|index| Shard { count, index }.to_string()));
        }
        match (missing, names.join(", ")) {
            (0, _) => None,
            (1, name) => Some(format!("shard {name}")),
            (..=SHOWN, names) => Some(format!("shards {names}")),
            (_, names) => Some(format!("shards {names} and {} more", missing - SHOWN)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing(shards: &[(usize, usize)]) -> Option<String> {
        Shards::new(shards.iter().map(|&(index, count)| Shard { count, index })).describe_missing()
    }

    #[test]
    fn gaps_are_named_for_each_way_of_sharding() {
        assert_eq!(missing(&[(2, 3), (0, 3), (1, 3), (0, 1)]), None);
        assert_eq!(missing(&[(1, 3), (0, 3), (1, 3)]).unwrap(), "shard 2/3");
        assert_eq!(missing(&[(0, 2), (1, 3)]).unwrap(), "shards 1/2, 0/3, 2/3");
        assert!(missing(&[(0, 1 << 30)]).unwrap().ends_with(&format!("and {} more", (1 << 30) - 9)));
    }
}
