//! The vectors of x86-64. Only `dispatch!` names them, after it has checked the processor.

use std::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

macro_rules! vector {
    ($type:ident, $lanes:literal, $registers:literal, $load:ident, $store:ident, $splat:ident;
     |$place:ident, $count:ident, $value:ident| $load_some:expr, $store_some:expr;
     $($name:ident($first:ident $(, $other:ident)*) => $body:expr;)*) => {
        impl Vector for $type {
            const LANES: usize = $lanes;
            const REGISTERS: usize = $registers;

            #[inline(always)]
            unsafe fn load(source: *const f32) -> Self {
                // SAFETY: the caller's promise.
                Self(unsafe { $load(source) })
            }

            #[inline(always)]
            unsafe fn store(self, target: *mut f32) {
                // SAFETY: the caller's promise.
                unsafe { $store(target, self.0) }
            }

            #[inline(always)]
            unsafe fn load_some($place: *const f32, $count: usize) -> Self {
                // SAFETY: the caller's promise; masked lanes are not touched.
                Self(unsafe { if $count >= $lanes { $load($place) } else { $load_some } })
            }

            #[inline(always)]
            unsafe fn store_some(self, $place: *mut f32, $count: usize) {
                let $value = self.0;
                // SAFETY: as above.
                unsafe { if $count >= $lanes { $store($place, $value) } else { $store_some } }
            }

            #[inline(always)]
            fn splat(value: f32) -> Self {
                // SAFETY: this type is used only where the processor has its instructions.
                Self(unsafe { $splat(value) })
            }

            #[inline(always)]
            unsafe fn transpose_block(source: *const f32, from: usize, target: *mut f32, to: usize) {
                // SAFETY: the caller's promise.
                unsafe { transpose_block(source, from, target, to) }
            }

            $(#[inline(always)]
            fn $name(self $(, $other: Self)*) -> Self {
                let $first = self.0;
                $(let $other = $other.0;)*
                // SAFETY: this type is used only where the processor has its instructions.
                Self(unsafe { $body })
            })*
        }
    };
}

vector! {
    Avx2, 8, 16, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_set1_ps;
    |place, count, value| _mm256_maskload_ps(place, first_lanes(count)), _mm256_maskstore_ps(place, first_lanes(count), value);
    add(a, b) => _mm256_add_ps(a, b);
    subtract(a, b) => _mm256_sub_ps(a, b);
    multiply(a, b) => _mm256_mul_ps(a, b);
    mul_add(a, b, c) => _mm256_fmadd_ps(a, b, c);
    and(a, b) => _mm256_and_ps(a, b);
    or(a, b) => _mm256_or_ps(a, b);
    equal(a, b) => _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
    greater_of(a, b) => _mm256_max_ps(a, b);
    lesser_of(a, b) => _mm256_min_ps(a, b);
    select(a, b, c) => _mm256_blendv_ps(c, b, a);
    rounded_to_integers(a) => _mm256_castsi256_ps(_mm256_cvtps_epi32(a));
    add_integers(a, b) => _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
    add_integer_products(a, b, c) => {
        let products = _mm256_madd_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b));
        _mm256_castsi256_ps(_mm256_add_epi32(products, _mm256_castps_si256(c)))
    };
}

vector! {
    Avx512, 16, 32, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_set1_ps;
    |place, count, value| _mm512_maskz_loadu_ps((1 << count) - 1, place), _mm512_mask_storeu_ps(place, (1 << count) - 1, value);
    add(a, b) => _mm512_add_ps(a, b);
    subtract(a, b) => _mm512_sub_ps(a, b);
    multiply(a, b) => _mm512_mul_ps(a, b);
    mul_add(a, b, c) => _mm512_fmadd_ps(a, b, c);
    and(a, b) => _mm512_and_ps(a, b);
    or(a, b) => _mm512_or_ps(a, b);
    equal(a, b) => _mm512_castsi512_ps(_mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b)));
    greater_of(a, b) => _mm512_max_ps(a, b);
    lesser_of(a, b) => _mm512_min_ps(a, b);
    select(a, b, c) => _mm512_mask_blend_ps(_mm512_movepi32_mask(_mm512_castps_si512(a)), c, b);
    rounded_to_integers(a) => _mm512_castsi512_ps(_mm512_cvtps_epi32(a));
    add_integers(a, b) => _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)));
    add_integer_products(a, b, c) => add_integer_products(a, b, c);
    add_byte_products(a, b, c) => add_byte_products(a, b, c);
    add_half_products(a, b, c) => add_half_products(a, b, c);
}

/// Defines a function for each instruction. Its intrinsic would need a dispatch level of its own, with a copy of every
/// other kernel.
macro_rules! dot_products {
    ($($name:ident: $instruction:literal;)*) => {
        $(/// # Safety
        /// The processor must have the instruction.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn $name(a: __m512, b: __m512, mut sums: __m512) -> __m512 {
            // SAFETY: the caller's promise; only these registers are touched.
            unsafe {
                std::arch::asm!(
                    concat!($instruction, " {}, {}, {}"),
                    inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
                    options(pure, nomem, nostack),
                );
            }
            sums
        })*
    };
}

dot_products! {
    add_integer_products: "vpdpwssd";
    add_byte_products: "vpdpbusd";
    add_half_products: "vdpbf16ps";
}

/// # Safety
/// As for [`Vector::transpose_block`], on a processor with AVX.
#[inline(always)]
unsafe fn transpose_block(source: *const f32, from: usize, target: *mut f32, to: usize) {
    // SAFETY: every access is inside one of the two blocks.
    unsafe {
        for half in [0, 4] {
            // Loading rows `r` and `r + 4` into one vector leaves two transposes of 4 by 4.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in rows.iter_mut().enumerate() {
                *pair = _mm256_loadu2_m128(source.add((row + 4) * from + half), source.add(row * from + half));
            }
            let (low, high) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1]));
            let (next_low, next_high) = (_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3]));
            _mm256_storeu_ps(target.add(half * to), _mm256_shuffle_ps::<0x44>(low, next_low));
            _mm256_storeu_ps(target.add((half + 1) * to), _mm256_shuffle_ps::<0xEE>(low, next_low));
            _mm256_storeu_ps(target.add((half + 2) * to), _mm256_shuffle_ps::<0x44>(high, next_high));
            _mm256_storeu_ps(target.add((half + 3) * to), _mm256_shuffle_ps::<0xEE>(high, next_high));
        }
    }
}

/// # Safety
/// The processor must have AVX2.
#[inline(always)]
unsafe fn first_lanes(count: usize) -> __m256i {
    // SAFETY: the caller's promise.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}
