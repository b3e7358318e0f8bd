//! `quantize convert`.

use super::args::Convert;
use super::console::Console;
use super::output::Outputs;
use super::{Status, load};
use crate::error::{Result, error};
use crate::import;
use crate::lower::{self, Form, Output};

pub fn run(args: &Convert, console: &Console) -> Result<Status> {
    let mut file = Outputs::new(args.source.files().chain([&args.model])).claim(&args.output)?;
    let output = args.form.output();
    let status = load::each_module(&args.model, args.parts.split_input_file, console, |part, module| {
        let module = match output.form() {
            _ if output == Output::default() && args.source.weights.is_none() => module,
            Form::Instrumented => load::network(module, &args.source, console)?.instrumented()?.into_module(),
            Form::Stats => {
                return Err(error!("stats ops come from samples")
                    .help("run `quantize --calib PATH --emit stats` on the float model"));
            }
            _ => {
                let mut model =
                    import::import(load::with_weights(module, &args.source)?, args.source.entry.as_deref())?;
                console.notes(lower::lower(&mut model.function, output)?);
                model.into_module()
            }
        };
        file.write_module(part, &module).map(|()| Status::Done)
    })?;
    if status == Status::Done {
        file.finish()?;
    }
    Ok(status)
}
