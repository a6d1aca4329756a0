//! Instruction selection through Cranelift, for every CPU that it supports.
//!
//! Cranelift's vectors are 128 bits wide, so a vector of the code becomes several registers.

mod arithmetic;
mod memory;
mod translate;

use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use anyhow::{Result, anyhow};
use cranelift_codegen::ir::{AbiParam, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};

use crate::code::Code;
use crate::cpu::function::Buffers;

/// Takes the buffers' addresses followed by the scalars, and the first and end tasks.
type Pointer = unsafe extern "C" fn(*const u64, u64, u64);

/// Machine code, which is freed with this.
pub(crate) struct Function {
    pointer: Pointer,
    module: Mutex<Option<JITModule>>,
}

fn host() -> Result<OwnedTargetIsa> {
    static HOST: LazyLock<Result<OwnedTargetIsa>> = LazyLock::new(|| {
        let mut flags = settings::builder();
        flags.set("opt_level", "speed")?;
        flags.set("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" })?;
        flags.set("unwind_info", "false")?;
        // Scratch memory makes frames larger than a guard page.
        flags.set("enable_probestack", "true")?;
        flags.set("probestack_strategy", "inline")?;
        let isa = cranelift_native::builder().map_err(|reason| anyhow!("{reason}"))?;
        Ok(isa.finish(settings::Flags::new(flags))?)
    });
    HOST.as_ref().cloned().map_err(|error| anyhow!("no JIT for this CPU: {error}"))
}

impl Function {
    pub fn compile(code: &Code, buffers: Buffers) -> Result<Self> {
        let isa = host()?;
        let mut module = JITModule::new(JITBuilder::with_isa(isa.clone(), default_libcall_names()));
        let mut context = module.make_context();
        context.func.signature.params = vec![AbiParam::new(types::I64); 3];
        let mut scratch = FunctionBuilderContext::new();
        translate::translate(
            FunctionBuilder::new(&mut context.func, &mut scratch),
            &*isa,
            code,
            buffers,
        );

        let id = module.declare_anonymous_function(&context.func.signature)?;
        module.define_function(id, &mut context).map_err(|error| anyhow!("{error:?}"))?;
        module.finalize_definitions()?;
        // SAFETY: the function was built with this signature, in the host's calling convention.
        let pointer =
            unsafe { std::mem::transmute::<*const u8, Pointer>(module.get_finalized_function(id)) };
        Ok(Self { pointer, module: Mutex::new(Some(module)) })
    }

    /// # Safety
    /// `words` must hold what the code expects, and its addresses must be valid for what it does.
    pub unsafe fn call(&self, words: &[u64], tasks: Range<usize>) {
        // SAFETY: the caller's promise, and the code lives as long as `self`.
        unsafe { (self.pointer)(words.as_ptr(), tasks.start as u64, tasks.end as u64) }
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().ok().and_then(Option::take) {
            // SAFETY: calls borrow `self`, so none is running or can start.
            unsafe { module.free_memory() }
        }
    }
}
