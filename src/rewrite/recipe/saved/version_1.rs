//! Version 1 of saved modules has some facts only in words. This migrates them.

use super::Label;
use crate::options::spec::Preset;

/// From `w4a8, groups of 32`, or from `float: ` and a reason.
pub fn label(setting: &str) -> Option<Label> {
    if let Some(reason) = setting.strip_prefix("float: ") {
        return Some(Label::Float { reason: reason.to_owned() });
    }
    let mut bits = setting.split(',').next()?.strip_prefix('w')?.split('a').map(|digits| digits.parse().ok());
    let preset = Preset::from_bits(bits.next().flatten(), bits.next().flatten());
    Some(Label::Quantized { preset, description: setting.to_owned() })
}

/// From `i8, scale 2.000e-2, zero point -128`.
pub fn step(grid: &str) -> Option<f32> {
    grid.split(", ").find_map(|part| part.strip_prefix("scale "))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_version_1_give_their_facts() {
        let quantized = |preset, text: &str| Some(Label::Quantized { preset, description: text.to_owned() });
        assert_eq!(label("w4a8, groups of 32"), quantized(Preset::W4a8, "w4a8, groups of 32"));
        assert_eq!(label("w8"), quantized(Preset::W8, "w8"));
        assert_eq!(label("float: it is"), Some(Label::Float { reason: "it is".into() }));
        assert_eq!(step("i8, scale 2.000e-2, zero point -128"), Some(0.02));
    }
}
