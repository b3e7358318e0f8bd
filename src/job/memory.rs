//! Where Rust would abort for lack of memory, the program ends with a message and status 1, and a hosted job fails.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::limits;

/// The system's allocator, for the binary and the Python extension.
pub struct Allocator;

static OWNS_PROCESS: AtomicBool = AtomicBool::new(false);

pub fn exit_when_refused() {
    OWNS_PROCESS.store(true, Ordering::Relaxed);
}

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
        refused();
    }
    block
}

#[cold]
fn refused() {
    if OWNS_PROCESS.load(Ordering::Relaxed) {
        give_up();
    }
    // An allocator may not unwind, so the only way to spare the host is for this thread never to go on.
    if limits::give_up_for_lack_of_memory() {
        loop {
            std::thread::sleep(Duration::MAX);
        }
    }
}

fn give_up() -> ! {
    const MESSAGE: &str = "error: the job needs more memory than there is\n  \
                           help: give a smaller --memory, use fewer --threads or smaller samples, or a larger machine\n";
    // Other threads that run out meanwhile wait here.
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        _ = std::io::stderr().write_all(MESSAGE.as_bytes());
        super::files::remove_drafts();
    });
    std::process::exit(1)
}
