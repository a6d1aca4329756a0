//! Constants, and moving numbers into and out of the lanes of vectors.

use iced_x86::Code::*;
use smallvec::SmallVec;
use traxis_primitives::{DType, Scalar};

use super::program::Operand::{self, Immediate};
use super::select::{Operands, Selector, per_register, size};
use crate::code::{Op, Value};
use crate::cpu::packing::{self, HIGH_WORDS, LOW_WORDS, Packing};
use crate::runtime::scalar_word;

impl Selector<'_> {
    /// One register's worth of a constant with `lanes` lanes, which repeat `scalars`.
    pub(super) fn constant(&mut self, scalars: &[Scalar], lanes: usize) -> Operand {
        let dtype = scalars[0].dtype();
        let word = |&x: &Scalar| {
            if dtype == DType::Bool { x.bits().wrapping_neg() } else { scalar_word(x) }
        };
        let words: SmallVec<[u64; 8]> = scalars.iter().map(word).collect();
        match lanes > 1 || dtype.is_float() {
            true => self.program.constant(size(dtype), &words),
            false => Immediate(words[0] as i64),
        }
    }

    /// A register with the scalar `x` in every lane, straight from memory if it is an input's.
    pub(super) fn broadcast(&mut self, x: Value) -> Operand {
        let is_wide = size(x.dtype) == 8;
        match self.definition(x).and_then(|op| self.place_of_input(op)) {
            Some(place) => self.program.compute(
                if is_wide { VEX_Vbroadcastsd_ymm_m64 } else { VEX_Vbroadcastss_ymm_m32 },
                "yX",
                &[place],
            ),
            None => self.spread(self.scalar(x), x.dtype),
        }
    }

    fn spread(&mut self, x: Operand, dtype: DType) -> Operand {
        let x = self.lowest_lane(x, dtype);
        self.program.compute(
            if size(dtype) == 8 { VEX_Vbroadcastsd_ymm_xmm } else { VEX_Vbroadcastss_ymm_xmm },
            "yx",
            &[x],
        )
    }

    /// A vector register that starts with the scalar `x`.
    pub(super) fn lowest_lane(&mut self, x: Operand, dtype: DType) -> Operand {
        if dtype.is_float() { x } else { self.program.compute(VEX_Vmovq_xmm_rm64, "xq", &[x]) }
    }

    /// Takes lane `n` from what `register` gives for `n`. Blends run on more ports than insertions.
    fn blend_lanes(
        &mut self,
        count: usize,
        dtype: DType,
        register: impl Fn(&mut Self, usize) -> Operand,
    ) -> Operand {
        let (words, first) = (size(dtype) / 4, register(self, 0));
        (1..count).fold(first, |packed, lane| {
            let (next, choice) = (register(self, lane), ((1 << words) - 1) << (lane * words));
            self.program.compute(
                VEX_Vblendps_ymm_ymm_ymmm256_imm8,
                "yyYi",
                &[packed, next, Immediate(choice)],
            )
        })
    }

    /// One register of these scalars.
    pub(super) fn pack(&mut self, lanes: &[Value]) -> Operand {
        match Packing::of(lanes, |x| self.definition(x)) {
            Packing::Constants(constants) => self.constant(&constants, lanes.len()),
            Packing::Run(source, first) => self.half_with(source, first),
            Packing::Shuffle(sources) => self.gather(&sources),
            Packing::Other => self
                .blend_lanes(lanes.len(), lanes[0].dtype, |this, lane| this.broadcast(lanes[lane])),
        }
    }

    fn shuffle(&mut self, opcode: iced_x86::Code, form: &str, x: &[Operand]) -> Operand {
        *self
            .shuffles
            .entry((opcode, x.into()))
            .or_insert_with(|| self.program.compute(opcode, form, x))
    }

    pub(super) fn upper_half(&mut self, x: Operand) -> Operand {
        self.shuffle(VEX_Vextractf128_xmmm128_ymm_imm8, "xyi", &[x, Immediate(1)])
    }

    /// The register of these lanes; see [`Packing::Shuffle`]. Shuffles work on both halves of a
    /// register at once, so a register and its upper half are often made by the same ones.
    fn gather(&mut self, sources: &[(Value, usize)]) -> Operand {
        let is_upper = sources.len() == 4 && sources.iter().all(|&(_, lane)| lane % 8 >= 4);
        let registers = [0, 1, 2, 3].map(|at| match (sources[at], sources.get(at + 4)) {
            (low, Some(&high)) => self.join_halves(low, high),
            ((x, lane), None) if is_upper => self.operands(x)[lane / 8],
            ((x, lane), None) => self.half_with(x, lane),
        });
        let places = [0, 1, 2, 3].map(|at| sources[at].1);
        let result = packing::gather(registers, places, |[x, y], words| match words {
            LOW_WORDS => self.shuffle(VEX_Vunpcklps_ymm_ymm_ymmm256, "yyY", &[x, y]),
            HIGH_WORDS => self.shuffle(VEX_Vunpckhps_ymm_ymm_ymmm256, "yyY", &[x, y]),
            _ => {
                let choice =
                    words.iter().rev().fold(0, |bits, word| bits << 2 | i64::from(word % 4));
                self.shuffle(VEX_Vshufps_ymm_ymm_ymmm256_imm8, "yyYi", &[x, y, Immediate(choice)])
            }
        });
        if is_upper { self.upper_half(result) } else { result }
    }

    /// A register of the 16 bytes that hold one lane, and then those that hold the other.
    fn join_halves(&mut self, low: (Value, usize), high: (Value, usize)) -> Operand {
        let [x, y] = [low, high].map(|(x, lane)| self.operands(x)[lane / 8]);
        match [low, high].map(|(_, lane)| lane as i64 / 4 % 2) {
            [0, 1] if x == y => x,
            [0, 0] => {
                let quad = self.definition(high.0).filter(|_| high.0.lanes == 4);
                let y = quad.and_then(|op| self.place_of_input(op)).unwrap_or(y);
                self.shuffle(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, "yyXi", &[x, y, Immediate(1)])
            }
            [low, high] => {
                let halves = Immediate(low | (2 + high) << 4);
                self.shuffle(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, "yyYi", &[x, y, halves])
            }
        }
    }

    /// A register that starts with the 16 bytes of `x` that hold `lane`.
    pub(super) fn half_with(&mut self, x: Value, lane: usize) -> Operand {
        let register = self.operands(x)[lane / per_register(x)];
        if lane % per_register(x) * size(x.dtype) < 16 {
            register
        } else {
            self.upper_half(register)
        }
    }

    pub(super) fn lane(&mut self, x: Value, lane: usize) -> Operand {
        if let Some(&Op::Constant(scalar)) = self.definition(x) {
            return self.constant(&[scalar], 1);
        }
        let (half, byte) = (self.half_with(x, lane), (lane * size(x.dtype) % 16) as i64);
        match size(x.dtype) {
            _ if x.dtype.is_float() && byte == 0 => half,
            _ if x.dtype.is_float() => {
                self.program.compute(VEX_Vpsrldq_xmm_xmm_imm8, "xxi", &[half, Immediate(byte)])
            }
            8 => {
                self.program.compute(VEX_Vpextrq_rm64_xmm_imm8, "qxi", &[half, Immediate(byte / 8)])
            }
            _ => {
                let word = self.program.compute(
                    VEX_Vpextrd_rm32_xmm_imm8,
                    "dxi",
                    &[half, Immediate(byte / 4)],
                );
                self.extend(word, x.dtype)
            }
        }
    }

    /// An operation that has no vector instruction, as `function` of the scalars of each lane.
    pub(super) fn by_lane(
        &mut self,
        operands: &[Value],
        result: Value,
        function: impl Fn(&mut Self, &[Operand]) -> Operand,
    ) -> Operands {
        let count = per_register(result);
        let register = |first: usize| {
            self.blend_lanes(count, result.dtype, |this, lane| {
                let x: Operands = operands.iter().map(|&x| this.lane(x, first + lane)).collect();
                let y = function(this, &x);
                this.spread(y, result.dtype)
            })
        };
        (0..result.lanes).step_by(count).map(register).collect()
    }

    /// The low words of registers of 64-bit lanes, as registers of 32-bit lanes.
    pub(super) fn low_words(&mut self, wide: &[Operand]) -> Operands {
        let register = |pair: &[Operand]| {
            let mixed = self.program.compute(
                VEX_Vshufps_ymm_ymm_ymmm256_imm8,
                "yyYi",
                &[pair[0], pair[pair.len() - 1], Immediate(0b10_00_10_00)],
            );
            self.program.compute(
                VEX_Vpermq_ymm_ymmm256_imm8,
                "yYi",
                &[mixed, Immediate(0b11_01_10_00)],
            )
        };
        wide.chunks(2).map(register).collect()
    }

    /// A register of 64-bit lanes for each four of the 32-bit lanes of `x`, made by `opcode`.
    pub(super) fn widen(&mut self, x: Value, opcode: iced_x86::Code) -> Operands {
        let register = |lane| {
            let half = self.half_with(x, lane);
            self.program.compute(opcode, "yX", &[half])
        };
        (0..x.lanes).step_by(4).map(register).collect()
    }
}
