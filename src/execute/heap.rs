//! Hands freed memory back to the system between stages.
//!
//! glibc keeps what each thread has freed for that thread. A stage with larger tensors than the last cannot reuse it, so
//! their peaks would add up.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn release_freed_memory() {
    // SAFETY: this is glibc's signature, and the call touches no memory that is in use.
    unsafe extern "C" {
        safe fn malloc_trim(spare_bytes: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn release_freed_memory() {}
