//! The vectors of 64-bit Arm, where every processor has NEON.

use std::arch::aarch64::*;

use super::{Portable, Vector};

#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

macro_rules! lanewise {
    ($($name:ident($first:ident $(, $other:ident)*) => $body:expr;)*) => {
        $(#[inline(always)]
        fn $name(self $(, $other: Self)*) -> Self {
            let $first = self.0;
            $(let $other = $other.0;)*
            // SAFETY: every processor of this architecture has the instructions.
            Self(unsafe { $body })
        })*
    };
}

/// The intrinsics of these instructions are not stable.
macro_rules! dot_products {
    ($($name:ident: $extension:literal, $instruction:literal;)*) => {
        $(#[inline(always)]
        fn $name(self, factor: Self, mut sums: Self) -> Self {
            // SAFETY: it is called only where the level has the instruction, and touches only these registers.
            unsafe {
                std::arch::asm!(
                    concat!(".arch_extension ", $extension),
                    $instruction,
                    inout(vreg) sums.0, in(vreg) self.0, in(vreg) factor.0,
                    options(pure, nomem, nostack),
                );
            }
            sums
        })*
    };
}

impl Vector for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    #[inline(always)]
    unsafe fn load(source: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vld1q_f32(source) })
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { vst1q_f32(target, self.0) }
    }

    #[inline(always)]
    unsafe fn load_some(source: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise. NEON has no masked loads.
        unsafe { if count >= 4 { Self::load(source) } else { Self::read(&Portable::load_some(source, count).0) } }
    }

    #[inline(always)]
    unsafe fn store_some(self, target: *mut f32, count: usize) {
        let mut lanes = [0.0; 4];
        self.write(&mut lanes);
        // SAFETY: the caller's promise.
        unsafe { if count >= 4 { self.store(target) } else { Portable(lanes).store_some(target, count) } }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: every processor of this architecture has the instruction.
        Self(unsafe { vdupq_n_f32(value) })
    }

    #[inline(always)]
    unsafe fn transpose_block(source: *const f32, from: usize, target: *mut f32, to: usize) {
        for (row, column) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
            // SAFETY: each quarter lies inside both blocks.
            unsafe {
                let [a, b, c, d] = [0, 1, 2, 3].map(|step| vld1q_f32(source.add((row + step) * from + column)));
                let (even, odd) = (vzipq_f32(a, c), vzipq_f32(b, d));
                let (left, right) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
                for (step, line) in [left.0, left.1, right.0, right.1].into_iter().enumerate() {
                    vst1q_f32(target.add((column + step) * to + row), line);
                }
            }
        }
    }

    dot_products! {
        add_byte_products: "i8mm", "usdot {:v}.4s, {:v}.16b, {:v}.16b";
        add_half_products: "bf16", "bfdot {:v}.4s, {:v}.8h, {:v}.8h";
    }

    lanewise! {
        add(a, b) => vaddq_f32(a, b);
        subtract(a, b) => vsubq_f32(a, b);
        multiply(a, b) => vmulq_f32(a, b);
        mul_add(a, b, c) => vfmaq_f32(c, a, b);
        and(a, b) => vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        or(a, b) => vreinterpretq_f32_u32(vorrq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)));
        equal(a, b) => vreinterpretq_f32_u32(vceqq_f32(a, b));
        // `vmaxq_f32` would let a NaN on either side win.
        greater_of(a, b) => vbslq_f32(vcgtq_f32(a, b), a, b);
        lesser_of(a, b) => vbslq_f32(vcltq_f32(a, b), a, b);
        maximum(a, b) => vmaxq_f32(a, b);
        minimum(a, b) => vminq_f32(a, b);
        select(a, b, c) => vbslq_f32(vreinterpretq_u32_f32(a), b, c);
        rounded_to_integers(a) => vreinterpretq_f32_s32(vcvtnq_s32_f32(a));
        add_integers(a, b) => vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b)));
        add_integer_products(a, b, c) => {
            let (a, b) = (vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b));
            let products = vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            vreinterpretq_f32_s32(vaddq_s32(products, vreinterpretq_s32_f32(c)))
        };
    }
}
