//! Running out of memory ends the program with a message and status 1, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::Once;

/// The system's allocator, for the binary only: a library must not end its host's process.
pub struct Allocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        give_up();
    }
    block
}

#[cold]
fn give_up() -> ! {
    const MESSAGE: &str = "error: the job needs more memory than there is\n  \
                           help: use fewer --threads, fewer or smaller samples, or a machine with more memory\n";
    // Other threads that run out meanwhile wait here.
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        _ = std::io::stderr().write_all(MESSAGE.as_bytes());
        super::output::remove_drafts();
    });
    std::process::exit(1)
}
