//! Enums whose values a user chooses by name, such as presets and targets.

use strum::{EnumMessage, VariantArray};

/// Any enum that derives strum's three traits. A variant's doc comment is its line of help.
pub trait Choice: Copy + EnumMessage + VariantArray + Into<&'static str> {
    fn name(self) -> &'static str {
        self.into()
    }

    /// The value of this name, in any case.
    fn from_name(name: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name))
    }
}

impl<T: Copy + EnumMessage + VariantArray + Into<&'static str>> Choice for T {}
