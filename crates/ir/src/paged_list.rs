//! A list of numbers that can wait in a file. The scales of a large model's groups take as much memory as its codes.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Native, Pager, Tensor};

/// Reads as a slice.
#[derive(Clone)]
pub struct PagedList<T>(Place<T>);

#[derive(Clone)]
enum Place<T> {
    Memory(Vec<T>),
    File(Tensor),
}

impl<T: Native> PagedList<T> {
    /// As [`Tensor::parked`].
    pub fn parked(self, pager: Option<&Arc<Pager>>) -> Self {
        match self.0 {
            Place::Memory(numbers) if pager.is_some() => {
                Self(Place::File(Tensor::new(&[numbers.len()], numbers).parked(pager)))
            }
            place => Self(place),
        }
    }
}

impl<T: Pod> PagedList<T> {
    pub fn pager(&self) -> Option<&Arc<Pager>> {
        if let Place::File(tensor) = &self.0 { tensor.pager() } else { None }
    }

    /// Brings it into memory.
    pub fn to_mut(&mut self) -> &mut Vec<T> {
        if let Place::File(tensor) = &self.0 {
            self.0 = Place::Memory(tensor.data().to_vec());
        }
        let Place::Memory(numbers) = &mut self.0 else { unreachable!("it has just been copied there") };
        numbers
    }
}

impl<T: Pod> Deref for PagedList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            Place::Memory(numbers) => numbers,
            Place::File(tensor) => tensor.data(),
        }
    }
}

impl<T> Default for PagedList<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for PagedList<T> {
    fn from(numbers: Vec<T>) -> Self {
        Self(Place::Memory(numbers))
    }
}

impl<T> FromIterator<T> for PagedList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(numbers: I) -> Self {
        Vec::from_iter(numbers).into()
    }
}

impl<T: Pod> Extend<T> for PagedList<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, numbers: I) {
        self.to_mut().extend(numbers);
    }
}

impl<'a, T: Pod> IntoIterator for &'a PagedList<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: Pod + PartialEq> PartialEq for PagedList<T> {
    fn eq(&self, other: &Self) -> bool {
        // Most comparisons are of a type with itself, which need not read a page.
        std::ptr::eq(self, other) || **self == **other
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for PagedList<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
