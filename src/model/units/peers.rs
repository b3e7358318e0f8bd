//! Which units take their ranges from units of another entry point.

use super::UnitId;

/// Both lists are by unit.
#[derive(Clone, Debug)]
pub struct Peers {
    /// The units that it shares its ranges with. Most have none, and a leader never has any.
    pub leaders: Vec<Vec<UnitId>>,
    /// Whether its entry point has samples.
    pub is_sampled: Vec<bool>,
}
