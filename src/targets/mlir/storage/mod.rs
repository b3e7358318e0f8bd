//! Weights as files hold them: codes at their true width, and perhaps outside the module.
//!
//! Storing is the last step on a finished module, and restoring the first after parsing, so no other
//! stage meets a stored weight. A stored constant becomes a call of a *decoder*: a small private
//! function in plain StableHLO, which compilers run and whose mark tells us what it stands for.

mod arguments;
mod decoder;
mod file;
mod groups;
mod module_file;
mod packing;
mod parameters;
mod restore;
mod store;

pub use module_file::{ModuleFile, parse};
pub use store::{Access, deployed_bytes, pack_in_place, size_outside, store_outside};

/// On the module: the name of its weights file, relative to the module's own folder.
const FILE_MARK: &str = "quantize.weights_file";

/// On the module, and in the file's header: the digest of that file's tensors.
const DIGEST_MARK: &str = crate::data::WEIGHTS_DIGEST;

/// On an argument: the key of the tensor that it takes.
const KEY_MARK: &str = "quantize.weight";

/// On a decoder: how its arguments are packed.
const DECODER_MARK: &str = "quantize.decodes";
