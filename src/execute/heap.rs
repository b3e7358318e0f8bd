//! Hands freed memory back to the system between stages.
//!
//! glibc keeps what each thread has freed for that thread. A stage with larger tensors than the last cannot reuse it, so
//! their peaks would add up.

/// Other C libraries need no such call.
pub fn release_freed_memory() {
    // SAFETY: the call touches no memory that is in use.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
