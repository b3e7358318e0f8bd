//! Why a model cannot become a .tflite file, and what to do about it.

use crate::error::{Error, error};
use crate::flag::{GROUP_SIZE, TARGET_IREE, TARGET_XLA, WEIGHT_GRANULARITY};
use crate::targets::raise::kernels::Unsupported;

pub fn explain(what: Unsupported) -> Error {
    match what {
        Unsupported::Operation(op, form) => {
            let name = [&op.name, form].join("` ");
            error!("LiteRT has no builtin operator for `{}", name.trim_end())
                .help(format!("export the model without that step, or write MLIR for {TARGET_XLA} or {TARGET_IREE}"))
        }
        Unsupported::FusedOperation(op) => error!("`{}` computes on quantized types, as in the fused form", op.name)
            .help("write the .tflite file from the float model, or from a module in the default form"),
        Unsupported::DynamicShape(ty) => error!("a .tflite file needs static shapes, and the model has {ty}"),
        Unsupported::EmptyTensor(ty) => error!("LiteRT's kernels take no empty tensor, and the model has {ty}"),
        Unsupported::Elements(ty) => error!("LiteRT has no tensors of type {ty}"),
        Unsupported::Activations(ty) => error!("LiteRT has no kernels for activations of type {ty}")
            .help("they take one scale for a tensor, with 8 bits or with 16 symmetric ones"),
        Unsupported::Weights => error!(
            "LiteRT's kernels take weights of 8 or 4 bits with no zero point, and one scale for a channel or a block"
        )
        .help(format!(
            "quantize the model straight to a .tflite file, and with no {WEIGHT_GRANULARITY} or {GROUP_SIZE}"
        )),
    }
}
