//! Prints arrays as NumPy does.

use std::fmt::{self, Formatter};

use anyhow::Result;
use traxis_lowering::Device;
use traxis_primitives::{Element, format_array, with_element};

use super::{Array, Repr};

impl Array {
    fn text(&self, precision: Option<usize>, indent: usize) -> Result<String> {
        let ty = self.ty()?;
        if let Repr::Traced(_) = self.repr {
            return Ok(format!("Traced<{ty}>"));
        }
        let host = self.value()?.to_buffer(Device::cpu())?.to_host()?;
        with_element!(host.ty().dtype, T => Ok(format_array(host.host_view::<T>()?, T::to_scalar, precision, indent)))
    }

    fn write(&self, f: &mut Formatter<'_>, label: String) -> fmt::Result {
        match self.text(f.precision(), label.len()) {
            Ok(text) => write!(f, "{label}{text}"),
            Err(error) => write!(f, "Failed<{error:#}>"),
        }
    }
}

/// As NumPy prints. A precision, as in `{:.3}`, limits the digits after the point.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, String::new())
    }
}

/// The type, then the elements.
impl fmt::Debug for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ty = self.ty().ok().filter(|_| !matches!(self.repr, Repr::Traced(_)));
        self.write(f, ty.map_or(String::new(), |ty| format!("{ty} ")))
    }
}
