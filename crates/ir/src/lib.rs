//! The in-memory form of an MLIR module.
//!
//! Operations are generic, so one that we do not know survives a round trip; `views` reads the
//! attributes of those that we do. Blocks own their operations. A [`Value`] indexes its
//! function's [`Values`] table, and keeps its meaning through every pass and every clone of the
//! function, so analyses hand their findings on as plain data keyed by values.

#![allow(clippy::len_without_is_empty, reason = "no caller asks whether a table of values is empty")]

mod arguments;
mod attribute;
mod axes;
mod blocks;
mod builder;
mod cast_dialect;
mod duplicates;
mod edit;
mod entries;
mod extract;
mod float;
mod index;
mod inline;
mod link;
mod location;
mod module;
mod operation;
mod paged_list;
mod paging;
mod quantized;
mod serialization;
mod shapes;
mod spelling;
mod stack;
mod tensor;
mod types;
mod verify;
mod views;
mod windows;

pub use attribute::{Attribute, Attributes, Elements};
pub use axes::{inverse_permutation, other_axes, pick, row_major_strides};
pub use blocks::{BlockType, UnpackedBlock};
pub use builder::Builder;
pub use cast_dialect::CastDialect;
pub use extract::Extractor;
pub use float::FloatKind;
pub use index::Index;
pub use inline::inline_calls;
pub use location::{Location, LocationKind, Position};
pub use module::{Function, Module};
pub use operation::{Block, Operation, Region, Value, Values};
pub use paged_list::PagedList;
pub use paging::{Mapped, Pager, detach_from_inputs};
pub use quantized::{Granularity, QuantizedType, Storage};
pub use serialization::within_budget;
pub use shapes::{agree, result_dims};
pub use spelling::{spell_f64, spell_float};
pub use tensor::{Native, Tensor, widen};
pub use types::{Dim, Element, FunctionType, Scalar, Signedness, TensorType, Type};
pub use verify::{finish_pass, verify};
pub use views::{Convolution, ConvolutionDimensions, DotDimensions, GatherDimensions};
pub use windows::{WindowAxis, padded_size};
