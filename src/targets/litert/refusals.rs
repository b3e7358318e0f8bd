//! Why a model cannot become a .tflite file, and what to do about it.

use crate::error::{Error, error};
use crate::targets::raise::kernels::Unsupported;

pub fn explain(what: Unsupported) -> Error {
    match what {
        Unsupported::Operation(op, form) => {
            let name = [&op.name, form].join("` ");
            error!("LiteRT has no builtin operator for `{}", name.trim_end())
                .help("export the model without that step, or write MLIR for --target xla or --target iree")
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
        .help("quantize the model with -o model.tflite, and with no --weight-granularity or --group-size"),
    }
}
