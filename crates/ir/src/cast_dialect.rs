//! The three prefixes under which stats ops and casts appear.

use super::Function;

/// The prefix of qcast, dcast and stats.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum CastDialect {
    #[default]
    Quant,
    Quantfork,
    Quantization,
}

impl CastDialect {
    const PREFIXES: [(Self, &str); 3] =
        [(Self::Quant, "quant"), (Self::Quantfork, "quantfork"), (Self::Quantization, "quantization")];

    /// The dialect of the first stats op or cast of `function`.
    pub fn used_by(function: &Function) -> Option<Self> {
        let prefix = function.operations().into_iter().find(|op| !op.quant().is_empty())?.name.split('.').next()?;
        Self::PREFIXES.iter().find(|(_, known)| *known == prefix).map(|(dialect, _)| *dialect)
    }

    pub fn op_name(self, op: &str) -> String {
        format!("{}.{op}", Self::PREFIXES[self as usize].1)
    }
}
