//! Operations that act on each element alone.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{Atom, DType};
use traxis_transforms::total_order;

use super::{Site, apply_at_each, special};
use crate::Array;
use crate::stablehlo::names;

impl Site<'_> {
    pub(super) fn elementwise(&mut self, name: &str) -> Result<Atom> {
        let dtype = self.op.operand_types.last().map_or(DType::F32, |ty| ty.dtype);
        let op: Elementwise = match name {
            "stablehlo.add" if dtype == DType::Bool => BinaryOp::Or.into(),
            "stablehlo.multiply" if dtype == DType::Bool => BinaryOp::And.into(),
            "stablehlo.select" => Elementwise::Select,
            "stablehlo.convert" => Elementwise::Convert(self.result()?.dtype),
            "stablehlo.fma" => Elementwise::MulAdd,
            "stablehlo.log2" => UnaryOp::Log2.into(),
            "chlo.tan" => UnaryOp::Tan.into(),
            "stablehlo.power" if dtype.is_integer() => return self.traced(|[x, y]| x.pow(y)),
            "stablehlo.shift_right_logical" => return self.shift_right(dtype, dtype.unsigned()),
            "stablehlo.shift_right_arithmetic" => return self.shift_right(dtype, dtype.signed()),
            _ if let Some(&op) = UnaryOp::ALL.iter().find(|&&op| names::unary(op) == name) => {
                op.into()
            }
            _ if let Some(&op) =
                BinaryOp::ALL.iter().find(|&&op| names::binary(op, dtype) == name) =>
            {
                op.into()
            }
            _ => return self.composition(name, dtype),
        };
        self.builder.single(op, &self.operands)
    }

    /// An operation that takes several primitives.
    fn composition(&mut self, name: &str, dtype: DType) -> Result<Atom> {
        match name {
            "stablehlo.compare" => self.compare(dtype),
            "stablehlo.bitcast_convert" => self.bitcast(),
            "stablehlo.reduce_precision" if dtype.is_float() => self.reduce_precision(),
            "stablehlo.clamp" => self.traced(|[low, x, high]| x.maximum(low).minimum(high)),
            "stablehlo.exp2" => self.widened(|[x]| x.full_like(2).pow(x)),
            "stablehlo.is_finite" => self.traced(|[x]| x.is_finite()),
            "stablehlo.real" | "chlo.conj" => self.traced(|[x]| x),
            "stablehlo.imag" => self.traced(|[x]| x.zeros_like()),
            "chlo.square" => self.traced(|[x]| x.square()),
            "chlo.is_inf" => self.traced(|[x]| x.is_inf()),
            "chlo.mulhi" if dtype.is_integer() => self.traced(|[x, y]| special::high_product(x, y)),
            "chlo.bessel_i1e" => self.widened(|[x]| special::bessel_i1e(x)),
            "chlo.zeta" => self.widened(|[s, q]| special::zeta(s, q)),
            "chlo.polygamma" => self.widened(|[n, x]| special::polygamma(n, x)),
            _ => bail!("this operation is unknown, or is not supported on these types"),
        }
    }

    /// [`Self::traced`] in 32 bits or more.
    fn widened<const N: usize>(&mut self, function: impl Fn([Array; N]) -> Array) -> Result<Atom> {
        let dtype = self.result()?.dtype;
        self.traced(|all| function(all.map(|x| x.astype(dtype.accumulator()))).astype(dtype))
    }

    /// A shift of values of `dtype`, which reads them as `reading`.
    fn shift_right(&mut self, dtype: DType, reading: DType) -> Result<Atom> {
        ensure!(dtype.is_integer(), "it takes integers, not {dtype}");
        let [x, y] = self.take()?.map(|x| self.builder.single(Elementwise::Bitcast(reading), &[x]));
        let shifted = self.builder.binary(BinaryOp::ShiftRight, x?, y?)?;
        self.builder.single(Elementwise::Bitcast(dtype), &[shifted])
    }

    fn compare(&mut self, dtype: DType) -> Result<Atom> {
        let ([mut x, mut y], direction) = (self.take()?, self.op.word("comparison_direction|0")?);
        let op = CompareOp::ALL.iter().find(|&&op| names::direction(op) == direction);
        let op = op.with_context(|| format!("{direction:?} is not a comparison"))?;
        if dtype.is_float() && self.op.word("compare_type|1").is_ok_and(|it| it == "TOTALORDER") {
            [x, y] = [total_order(self.builder, x)?, total_order(self.builder, y)?];
        }
        self.builder.compare(*op, x, y)
    }

    /// Between types of different widths, a last axis holds the parts, least significant first.
    fn bitcast(&mut self) -> Result<Atom> {
        let ([x], to) = (self.take()?, self.result()?);
        let from = self.builder.type_of(x);
        if from.dtype.size() == to.dtype.size() || [from.dtype, to.dtype].contains(&DType::Bool) {
            return self.builder.single(Elementwise::Bitcast(to.dtype), &[x]);
        }
        let splits = from.dtype.size() > to.dtype.size();
        let (whole, part) = if splits { (&from, to) } else { (to, &from) };
        let count = whole.dtype.size() / part.dtype.size();
        let parts = whole.with_dtype(part.dtype).with_axis(whole.rank(), count);
        ensure!(*part == parts, "the bits of {whole} make {parts}, not {part}");
        self.traced(|[x]| {
            let word = whole.dtype.unsigned();
            let shifts = crate::iota([count], 0, word) * part.dtype.bits() as i32;
            let x = x.bitcast(from.dtype.unsigned()).astype(word);
            let bits = if splits { x.expand_dims(-1) >> shifts } else { (x << shifts).sum(-1) };
            bits.astype(to.dtype.unsigned()).bitcast(to.dtype)
        })
    }

    fn reduce_precision(&mut self) -> Result<Atom> {
        let format = || {
            let (exponent, mantissa) =
                self.op.word("format").ok()?.strip_prefix('e')?.split_once('m')?;
            Some((exponent.parse().ok()?, mantissa.parse().ok()?))
        };
        let (exponent, mantissa) = match format() {
            Some(bits) => bits,
            None => (self.op.size("exponent_bits")?, self.op.size("mantissa_bits")?),
        };
        ensure!(exponent > 0, "it needs at least one bit of exponent");
        self.traced(|[x]| special::reduce_precision(x, exponent, mantissa))
    }

    pub(super) fn map(&mut self) -> Result<Atom> {
        let ([function], shape) = (self.scalar_functions()?, &self.result()?.shape);
        let results = apply_at_each(self.builder, &function, &self.operands, shape)?;
        results.first().copied().context("its region returns nothing")
    }
}
