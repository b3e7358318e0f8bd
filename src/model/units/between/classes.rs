//! Sets of tensors that must share one scale, because kernels move values between them unchanged.

use std::collections::HashMap;

use crate::ir::Value;

/// A union-find over values. A class is known by its position, and is left empty when it joins another.
#[derive(Clone, Debug, Default)]
pub struct ScaleClasses {
    pub all: Vec<ScaleClass>,
    class_of: HashMap<Value, usize>,
}

#[derive(Clone, Debug, Default)]
pub struct ScaleClass {
    /// The tensors that bring in new values, and so decide the range.
    pub sources: Vec<Value>,
    /// They are of unlike size, which takes 16 bits.
    pub is_mixed: bool,
}

impl ScaleClasses {
    pub fn of(&self, value: Value) -> Option<usize> {
        self.class_of.get(&value).copied()
    }

    /// Each value with its class, in no order.
    pub fn members(&self) -> impl Iterator<Item = (Value, usize)> {
        self.class_of.iter().map(|(&value, &class)| (value, class))
    }

    pub fn sources(&self) -> Vec<Value> {
        self.all.iter().flat_map(|class| &class.sources).copied().collect()
    }

    /// A value without a class is its own source.
    pub(super) fn sources_of(&self, values: &[Value]) -> Vec<Value> {
        let sources = |&value: &Value| self.of(value).map_or(vec![value], |class| self.all[class].sources.clone());
        values.iter().flat_map(sources).collect()
    }

    /// The class of `value`, which is a new one if it has none yet.
    pub(super) fn insert(&mut self, value: Value) -> usize {
        self.of(value).unwrap_or_else(|| self.add(value, ScaleClass { sources: vec![value], is_mixed: false }))
    }

    pub(super) fn add(&mut self, value: Value, class: ScaleClass) -> usize {
        self.class_of.insert(value, self.all.len());
        self.all.push(class);
        self.all.len() - 1
    }

    /// Makes one class of `classes`, and puts `result` in it.
    pub(super) fn unite(&mut self, classes: &[usize], result: Value) {
        let kept = classes[0];
        for &emptied in classes.iter().filter(|&&class| class != kept) {
            let ScaleClass { sources, is_mixed } = std::mem::take(&mut self.all[emptied]);
            self.all[kept].sources.extend(sources);
            self.all[kept].is_mixed |= is_mixed;
            for class in self.class_of.values_mut().filter(|class| **class == emptied) {
                *class = kept;
            }
        }
        self.class_of.insert(result, kept);
    }
}
