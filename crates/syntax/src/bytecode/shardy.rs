//! Shardy's meshes and shardings, as the text that they print as.

use super::bytes::{Bytes, damaged};
use super::tables::{Tables, unknown_code};
use quantize_base::error::Result;
use quantize_ir::Attribute;

impl Tables<'_> {
    pub(super) fn shardy_text(&mut self, code: u64, bytes: &mut Bytes) -> Result<String> {
        let quoted = |name: &[u8]| format!("{:?}", String::from_utf8_lossy(name));
        let labelled = |label: &str, [open, close]: [char; 2], list: String| {
            if list.is_empty() { list } else { format!(", {label}={open}{list}{close}") }
        };
        Ok(match code {
            0 => format!(
                "#sdy<manual_axes{{{}}}>",
                bytes.list(|bytes| Ok(quoted(self.name(bytes)?.as_bytes())))?.join(", ")
            ),
            1 => format!("{}={}", quoted(self.string(bytes)?), bytes.signed()?),
            2 => {
                let (axes, devices) = (self.parts(bytes)?, bytes.list(|bytes| Ok(bytes.signed()?.to_string()))?);
                format!("#sdy.mesh<[{axes}]{}>", labelled("device_ids", ['[', ']'], devices.join(", ")))
            }
            3 => format!(":({}){}", bytes.signed()?, bytes.signed()?),
            4 => quoted(self.string(bytes)?) + &self.optional_attribute(bytes)?.map_or(Ok(String::new()), text_of)?,
            5 => {
                let (axes, is_closed, (priority, has_priority)) =
                    (self.parts(bytes)?, bytes.byte()? != 0, bytes.flagged()?);
                let open = if is_closed {
                    ""
                } else if axes.is_empty() {
                    "?"
                } else {
                    ", ?"
                };
                format!("{{{axes}{open}}}{}", if has_priority { format!("p{priority}") } else { String::new() })
            }
            6 | 15 => {
                let mesh = text_of(self.attribute(bytes)?)?.replace("#sdy.", "");
                let (axes, replicated) = (self.parts(bytes)?, labelled("replicated", ['{', '}'], self.parts(bytes)?));
                let unreduced =
                    if code == 15 { labelled("unreduced", ['{', '}'], self.parts(bytes)?) } else { String::new() };
                format!("#sdy.sharding<{mesh}, [{axes}]{replicated}{unreduced}>")
            }
            7 | 16 => format!("#sdy.sharding_per_value<[{}]>", self.parts(bytes)?.replace("#sdy.sharding", "")),
            8 => bytes.list(factor)?.concat(),
            9 => format!("[{}]", self.parts(bytes)?),
            10 => self.sharding_rule(bytes)?,
            _ => return Err(unknown_code("sdy", code)),
        })
    }

    /// How the axes of a custom call's operands and results go together.
    fn sharding_rule(&mut self, bytes: &mut Bytes) -> Result<String> {
        let sizes = bytes.list(Bytes::signed)?;
        let sizes: Vec<_> = (0..).zip(sizes).map(|(index, size)| format!("{}={size}", factor_name(index))).collect();
        let mut text = format!("#sdy.op_sharding_rule<({})->({})", self.parts(bytes)?, self.parts(bytes)?);
        if !sizes.is_empty() {
            text += &format!(" {{{}}}", sizes.join(", "));
        }
        for kind in ["reduction", "need_replication", "permutation", "blocked_propagation"] {
            let factors = bytes.list(factor)?;
            if !factors.is_empty() {
                text += &format!(" {kind}={{{}}}", factors.join(", "));
            }
        }
        let is_custom = bytes.byte()? != 0;
        Ok(text + if is_custom { ", custom>" } else { ">" })
    }

    fn parts(&mut self, bytes: &mut Bytes) -> Result<String> {
        Ok(bytes.list(|bytes| text_of(self.attribute(bytes)?))?.join(", "))
    }
}

fn factor(bytes: &mut Bytes) -> Result<String> {
    bytes.signed().map(factor_name)
}

/// `i` to `z`, then `z_1` and so on.
fn factor_name(index: i64) -> String {
    const LAST: i64 = (b'z' - b'i') as i64;
    match index {
        0..=LAST => char::from(b'i' + index as u8).to_string(),
        _ => format!("z_{}", index.saturating_sub(LAST)),
    }
}

fn text_of(attribute: Attribute) -> Result<String> {
    const LONGEST: usize = 1 << 16;
    match attribute {
        Attribute::Opaque(text) if text.len() <= LONGEST => Ok(text.to_string()),
        Attribute::Symbol(name) => Ok(format!("@{name:?}")),
        _ => Err(damaged("expected a part of a sharding")),
    }
}
