//! A scale and a shift for each channel of a tensor.

use serde::{Deserialize, Serialize};

use super::marks::Step;
use crate::ir::{Attribute, Builder, Tensor, Type, Value};

/// `x * scale + shift`, with one entry of each per index of `axes`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ChannelMap {
    pub axes: Vec<usize>,
    pub scale: Vec<f32>,
    pub shift: Vec<f32>,
}

impl ChannelMap {
    pub fn scaling(axes: Vec<usize>, scale: Vec<f32>) -> Self {
        Self { axes, shift: vec![0.0; scale.len()], scale }
    }

    pub fn shifting(axes: Vec<usize>, shift: Vec<f32>) -> Self {
        Self { axes, scale: vec![1.0; shift.len()], shift }
    }

    pub fn has_shift(&self) -> bool {
        self.shift.iter().any(|&shift| shift != 0.0)
    }

    pub fn is_identity(&self) -> bool {
        !self.has_shift() && self.scale.iter().all(|&factor| factor == 1.0)
    }

    pub fn inverse(&self) -> Self {
        let shift = self.shift.iter().zip(&self.scale).map(|(shift, scale)| -shift / scale).collect();
        Self { axes: self.axes.clone(), scale: self.scale.iter().map(|scale| scale.recip()).collect(), shift }
    }

    /// True if `ty` has as many channels along the axes as there are entries.
    pub fn fits(&self, ty: &Type) -> bool {
        let channels = self.axes.iter().map(|&axis| *ty.dims()?.get(axis)?).product::<Option<usize>>();
        channels == Some(self.scale.len()) && self.shift.len() == self.scale.len()
    }

    pub fn emit(&self, builder: &mut Builder, mut value: Value, step: Option<Step>) -> Value {
        for (name, numbers, neutral) in [("stablehlo.multiply", &self.scale, 1.0), ("stablehlo.add", &self.shift, 0.0)]
        {
            if numbers.iter().any(|&number| number != neutral) {
                value = builder.per_channel(name, value, &self.axes, numbers.iter().map(|&number| number.into()));
                if let Some(step) = step {
                    step.mark(builder);
                }
            }
        }
        value
    }

    pub fn to_attribute(&self) -> Attribute {
        let list = |numbers: &[f32]| Tensor::new(&[numbers.len()], numbers.to_vec()).into();
        let mut fields = vec![("axes", Attribute::axis_list(&self.axes)), ("scale", list(&self.scale))];
        fields.extend(self.has_shift().then(|| ("shift", list(&self.shift))));
        Attribute::Dictionary(fields.into_iter().collect())
    }

    pub fn from_attribute(attribute: &Attribute) -> Option<Self> {
        const MOST_CHANNELS: usize = 1 << 24;
        let fields = attribute.as_fields()?;
        let list = |name| {
            let elements = fields.get(name)?.as_elements().filter(|elements| elements.len() <= MOST_CHANNELS)?;
            Some(elements.to_tensor().to_f32().into_owned())
        };
        let scaling = Self::scaling(fields.get("axes")?.as_axes()?, list("scale")?);
        Some(Self { shift: list("shift").unwrap_or(scaling.shift), ..scaling })
    }
}
