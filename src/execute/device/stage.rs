//! One function with its weights on the devices.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::lower::{Lowered, lower};
use super::{Accelerator, Activation, DeviceTensor, all_to_host};
use crate::engine::Precision;
use crate::error::Result;
use crate::execute::backend::{Backend, Executable, Observer};
use crate::execute::cpu::Cpu;
use crate::execute::host::{Handle, Launch};
use crate::ir::{Function, Index, Module, Scalar, Tensor, Value};
use crate::limits::check_cancelled;
use crate::model::Constants;

pub struct DeviceStage {
    accelerator: Arc<Accelerator>,
    /// It takes the function's arguments and then the weights. It gives its results and then the observed values.
    program: Handle,
    /// By device.
    weights: Vec<Vec<Handle>>,
    result_scalars: Vec<Scalar>,
    observed: Vec<Value>,
    // XLA compiles for the shapes of a call, so only then can it turn out that the engine has to take over.
    callees: Module,
    function: Function,
    precision: Precision,
    on_engine: OnceLock<Arc<dyn Executable>>,
}

impl DeviceStage {
    pub fn compile(
        accelerator: &Arc<Accelerator>,
        callees: &Module,
        function: &Function,
        observed: &[Value],
        precision: Precision,
    ) -> Result<Arc<dyn Executable>> {
        let Lowered { text, source, weights: values, tables, result_scalars } =
            match lower(callees, function, observed, precision) {
                Ok(lowered) => lowered,
                Err(reason) => {
                    accelerator.refuse(reason.message().to_owned());
                    return Cpu.compile(callees, function, observed, precision);
                }
            };
        let index = Index::new(&source);
        let constants = Constants::new(&index);
        // The machine's memory holds one expanded weight at a time.
        let tensors = values.iter().map(|&value| constants.get(value)).chain(tables.into_iter().map(Ok));
        let mut weights = vec![Vec::new(); accelerator.info.count];
        for tensor in tensors {
            check_cancelled()?;
            let tensor = tensor?;
            for (device, arrays) in weights.iter_mut().enumerate() {
                arrays.push(accelerator.upload(device, &tensor)?);
            }
        }
        Ok(Arc::new(Self {
            accelerator: accelerator.clone(),
            program: accelerator.devices.load(&text)?,
            weights,
            result_scalars,
            observed: observed.to_vec(),
            callees: callees.clone(),
            function: function.clone(),
            precision,
            on_engine: OnceLock::new(),
        }))
    }

    fn launch(&self, device: usize, inputs: &[Activation]) -> Result<Launch> {
        let on_device = |input: &Activation| match input {
            Activation::Host(tensor) => self.accelerator.upload(device, tensor),
            Activation::Device(tensor) => Ok(tensor.array.clone()),
        };
        let inputs: Vec<_> = inputs.iter().map(on_device).collect::<Result<_>>()?;
        let arguments: Vec<_> = inputs.iter().chain(&self.weights[device]).collect();
        self.accelerator.devices.run(&self.program, device, &arguments)
    }

    fn engine(&self) -> Result<&Arc<dyn Executable>> {
        if let Some(executable) = self.on_engine.get() {
            return Ok(executable);
        }
        // Not under the lock, since a thread that waits for the pool takes up other samples meanwhile.
        let executable = Cpu.compile(&self.callees, &self.function, &self.observed, self.precision)?;
        Ok(self.on_engine.get_or_init(|| executable))
    }
}

impl Executable for DeviceStage {
    fn run_observed(&self, inputs: &[Tensor], needs_order: bool, observer: Observer) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs.iter().cloned().map(Activation::Host).collect();
        all_to_host(&self.run_on(self.accelerator.next_device(), &inputs, needs_order, observer)?)
    }

    fn run_on(
        &self,
        device: usize,
        inputs: &[Activation],
        needs_order: bool,
        observer: Observer,
    ) -> Result<Vec<Activation>> {
        check_cancelled()?;
        let arrays = match self.launch(device, inputs)? {
            Launch::Started(arrays) => arrays,
            Launch::Refused(reason) => {
                self.accelerator.refuse(reason);
                return self.engine()?.run_on(device, inputs, needs_order, observer);
            }
        };
        self.accelerator.has_run.store(true, Ordering::Relaxed);
        let mut results = Vec::new();
        for ((array, shape), &scalar) in arrays.into_iter().zip(&self.result_scalars) {
            results.push(Activation::Device(DeviceTensor {
                accelerator: self.accelerator.clone(),
                array,
                scalar,
                shape,
            }));
        }
        let shown = results.split_off(results.len() - self.observed.len());
        for (&value, activation) in self.observed.iter().zip(shown) {
            observer(value, &activation.to_host()?);
        }
        Ok(results)
    }
}
