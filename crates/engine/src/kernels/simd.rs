//! A small layer over vector instructions, chosen at run time.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Vector`]. [`dispatch!`]
//! compiles it once for each instruction set, and is the only place that names the vector types.

use std::sync::LazyLock;

/// The most lanes that any vector has.
pub const MOST_LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instructions {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level(Instructions);

impl Level {
    /// From the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let sets = [
            Some(Instructions::Portable),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Instructions::Avx2),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512dq"))
                .then_some(Instructions::Avx512),
            #[cfg(target_arch = "aarch64")]
            Some(Instructions::Neon),
        ];
        sets.into_iter().map_while(|set| set.map(Self)).collect()
    }

    pub fn best() -> Self {
        static BEST: LazyLock<Level> =
            LazyLock::new(|| Level::available().pop().unwrap_or(Level(Instructions::Portable)));
        *BEST
    }

    pub fn instructions(self) -> Instructions {
        self.0
    }

    /// Whether [`Vector::add_integer_products`] may be called.
    pub fn multiplies_integer_pairs(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Instructions::Avx512 {
            return is_x86_feature_detected!("avx512vnni");
        }
        true
    }

    /// Whether [`Vector::add_byte_products`] may be called.
    pub fn multiplies_bytes(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => std::arch::is_aarch64_feature_detected!("i8mm"),
            _ => false,
        }
    }

    /// Whether [`Vector::add_half_products`] may be called.
    pub fn multiplies_half_pairs(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => is_x86_feature_detected!("avx512bf16"),
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => std::arch::is_aarch64_feature_detected!("bf16"),
            _ => false,
        }
    }

    /// The columns of a panel of a matrix product.
    pub fn panel_width(self) -> usize {
        match self.0 {
            Instructions::Portable => Portable::PANEL,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => x86::Avx2::PANEL,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => x86::Avx512::PANEL,
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => arm::Neon::PANEL,
        }
    }
}

/// `dispatch!(level, kernel(name: Type, ...))` calls `kernel::<V>(name, ...)` with the vector of `level`.
macro_rules! dispatch {
    ($level:expr, $kernel:ident($($name:ident: $type:ty),*)) => {{
        use $crate::kernels::simd;
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn avx2($($name: $type),*) {
            $kernel::<simd::x86::Avx2>($($name),*)
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,avx512f,avx512dq")]
        fn avx512($($name: $type),*) {
            $kernel::<simd::x86::Avx512>($($name),*)
        }
        match $level.instructions() {
            simd::Instructions::Portable => $kernel::<simd::Portable>($($name),*),
            // SAFETY: a `Level` is only made for instructions that the processor has.
            #[cfg(target_arch = "x86_64")]
            simd::Instructions::Avx2 => unsafe { avx2($($name),*) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            simd::Instructions::Avx512 => unsafe { avx512($($name),*) },
            #[cfg(target_arch = "aarch64")]
            simd::Instructions::Neon => $kernel::<simd::arm::Neon>($($name),*),
        }
    }};
}
pub(super) use dispatch;

/// Runs `work` compiled for the best instructions, if it is marked `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "avx2,fma,avx512f,avx512dq")]
        fn avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        match Level::best().0 {
            // SAFETY: a `Level` is only made for instructions that the processor has.
            Instructions::Avx2 => return unsafe { avx2(work) },
            // SAFETY: as above.
            Instructions::Avx512 => return unsafe { avx512(work) },
            Instructions::Portable => {}
        }
    }
    work()
}

/// Lanes of 32 bits, which hold floats unless a method says otherwise. A mask is all ones or zeros.
pub trait Vector: Copy {
    const LANES: usize;
    const REGISTERS: usize;
    /// The columns of sums that, in six rows, fill the registers.
    const PANEL: usize = Self::REGISTERS / 8 * Self::LANES;
    /// Whether some processors with these vectors multiply bytes and `bf16`. The others are spared compiling that.
    const HAS_DOT_PRODUCTS: bool = Self::REGISTERS == 32;
    /// Whether [`Self::mul_add`] rounds once.
    const FUSED: bool = true;

    /// # Safety
    /// `source` must point at `LANES` floats.
    unsafe fn load(source: *const f32) -> Self;
    /// # Safety
    /// `target` must point at `LANES` floats.
    unsafe fn store(self, target: *mut f32);
    fn splat(value: f32) -> Self;
    fn add(self, other: Self) -> Self;
    fn subtract(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn equal(self, other: Self) -> Self;
    /// `self` where it is greater, else `other`, so a NaN in `other` survives.
    fn greater_of(self, other: Self) -> Self;
    /// `self` where it is less, else `other`.
    fn lesser_of(self, other: Self) -> Self;
    fn select(self, on_true: Self, on_false: Self) -> Self;
    /// The nearest integers, ties to even, of floats in the range of `i32`.
    fn rounded_to_integers(self) -> Self;
    fn add_integers(self, other: Self) -> Self;
    /// Reads each lane of `self` and `factor` as two `i16`, and adds their two products to the `i32` of `sums`.
    fn add_integer_products(self, factor: Self, sums: Self) -> Self;
    /// The same for four `u8` of `self` and four `i8` of `factor`.
    #[inline(always)]
    fn add_byte_products(self, _factor: Self, _sums: Self) -> Self {
        unreachable!("this level has no such instruction")
    }
    /// The same for two `bf16`, and the `f32` of `sums`.
    #[inline(always)]
    fn add_half_products(self, _factor: Self, _sums: Self) -> Self {
        unreachable!("this level has no such instruction")
    }

    /// Loads the first `count` lanes, or all if there are fewer.
    ///
    /// # Safety
    /// `source` must point at that many floats.
    unsafe fn load_some(source: *const f32, count: usize) -> Self;
    /// # Safety
    /// As for [`Self::load_some`].
    unsafe fn store_some(self, target: *mut f32, count: usize);

    /// Writes the 8 by 8 block at `source` to `target`, transposed.
    ///
    /// # Safety
    /// Both must point at 8 rows of 8 floats, the given strides apart.
    #[inline(always)]
    unsafe fn transpose_block(source: *const f32, source_stride: usize, target: *mut f32, target_stride: usize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: both positions are inside their blocks.
                unsafe { *target.add(row * target_stride + column) = *source.add(column * source_stride + row) };
            }
        }
    }

    #[inline(always)]
    fn read(source: &[f32]) -> Self {
        // SAFETY: slicing checks the length.
        unsafe { Self::load(source[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn write(self, target: &mut [f32]) {
        // SAFETY: slicing checks the length.
        unsafe { self.store(target[..Self::LANES].as_mut_ptr()) }
    }

    /// IEEE 754's maximum: a NaN wins, and +0 is above -0.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        let (one, another) = (self.greater_of(other), other.greater_of(self));
        one.equal(another).select(one.and(another), Self::splat(f32::NAN))
    }

    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        let (one, another) = (self.lesser_of(other), other.lesser_of(self));
        one.equal(another).select(one.or(another), Self::splat(f32::NAN))
    }
}

/// One lane of [`Vector::mul_add`], for loops that the compiler vectorises.
#[inline(always)]
pub fn mul_add<V: Vector>(a: f32, b: f32, addend: f32) -> f32 {
    if V::FUSED { a.mul_add(b, addend) } else { a * b + addend }
}

fn mask(condition: bool) -> f32 {
    f32::from_bits(u32::from(condition).wrapping_neg())
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Arrays, which the compiler maps to what vectors the processor has.
#[derive(Clone, Copy)]
pub struct Portable([f32; 4]);

macro_rules! lanewise {
    ($($name:ident($first:ident $(, $other:ident)*) => $lane:expr;)*) => {
        $(#[inline(always)]
        fn $name(self $(, $other: Self)*) -> Self {
            let lane = |$first: f32 $(, $other: f32)*| $lane;
            Self([
                lane(self.0[0] $(, $other.0[0])*),
                lane(self.0[1] $(, $other.0[1])*),
                lane(self.0[2] $(, $other.0[2])*),
                lane(self.0[3] $(, $other.0[3])*),
            ])
        })*
    };
}

impl Vector for Portable {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;
    const FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

    #[inline(always)]
    unsafe fn load(source: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *source.cast() })
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { *target.cast() = self.0 }
    }

    #[inline(always)]
    unsafe fn load_some(source: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(std::array::from_fn(|lane| if lane < count { unsafe { *source.add(lane) } } else { 0.0 }))
    }

    #[inline(always)]
    unsafe fn store_some(self, target: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        for lane in 0..4 {
            if lane < count {
                unsafe { *target.add(lane) = self.0[lane] };
            }
        }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    lanewise! {
        add(a, b) => a + b;
        subtract(a, b) => a - b;
        multiply(a, b) => a * b;
        mul_add(a, b, c) => mul_add::<Self>(a, b, c);
        and(a, b) => f32::from_bits(a.to_bits() & b.to_bits());
        or(a, b) => f32::from_bits(a.to_bits() | b.to_bits());
        equal(a, b) => mask(a == b);
        greater_of(a, b) => if a > b { a } else { b };
        lesser_of(a, b) => if a < b { a } else { b };
        select(a, b, c) => if a.to_bits() != 0 { b } else { c };
        rounded_to_integers(a) => f32::from_bits(a.round_ties_even() as i32 as u32);
        add_integers(a, b) => f32::from_bits(a.to_bits().wrapping_add(b.to_bits()));
        add_integer_products(a, b, c) => {
            let [a, b] = [a, b].map(bytemuck::cast::<f32, [i16; 2]>);
            let product = |half: usize| (i32::from(a[half]) * i32::from(b[half])) as u32;
            f32::from_bits(c.to_bits().wrapping_add(product(0)).wrapping_add(product(1)))
        };
    }
}

#[cfg(target_arch = "x86_64")]
#[path = "x86.rs"]
pub mod x86;

#[cfg(target_arch = "aarch64")]
#[path = "arm.rs"]
pub mod arm;
