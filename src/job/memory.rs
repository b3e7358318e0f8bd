//! Where Rust would abort for lack of memory, the program ends with a message and status 1, and a hosted job fails.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::limits;

/// The system's allocator, for the binary and the Python extension.
pub struct Allocator;

const HUGE_PAGE: usize = 2 << 20;

static OWNS_PROCESS: AtomicBool = AtomicBool::new(false);

pub fn exit_when_refused() {
    OWNS_PROCESS.store(true, Ordering::Relaxed);
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        refused();
    } else if size >= 2 * HUGE_PAGE {
        ask_for_huge_pages(block, size);
    }
    block
}

/// A large block comes fresh from the system each time, and its small pages would take a fifth of a job to fault in.
#[cold]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn ask_for_huge_pages(block: *mut u8, size: usize) {
    // SAFETY: the range lies within the block, and the advice changes none of its bytes.
    #[cfg(target_os = "linux")]
    unsafe {
        let skipped = block.align_offset(HUGE_PAGE);
        libc::madvise(block.add(skipped).cast(), (size - skipped) / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE);
    }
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
