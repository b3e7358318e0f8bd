//! `quantize convert`.

use super::args::Convert;
use super::console::Console;
use super::output::{OutputFile, Outputs};
use super::{Status, load};
use crate::error::{Result, error};
use crate::ir::Module;
use crate::lower::{self, Form, Output};
use crate::{import, syntax};

pub fn run(args: &Convert, console: &Console) -> Result<Status> {
    let mut file = Outputs::new([Some(&args.model)]).claim(&args.output)?;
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
        write_part(&mut file, part, &module).map(|()| Status::Done)
    })?;
    if status == Status::Done {
        file.finish()?;
    }
    Ok(status)
}

pub fn write_part(file: &mut OutputFile, part: usize, module: &Module) -> Result<()> {
    file.write(|writer| {
        writer.write_all(if part > 0 { b"\n// -----\n" } else { b"" })?;
        syntax::print(module, writer)
    })
}
