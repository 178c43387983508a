//! Tunes glibc's allocator, so that memory which has been freed is used again or given back. `cli` and `server` call it
//! as they start. With any other allocator it does nothing.

/// Glibc gives each thread a heap of its own, and what is freed there stays there. That is waste in a process which
/// works on one thread, and starts others only for short jobs such as reading a plan.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    set_option(libc::M_ARENA_MAX, 1);
}

/// Once glibc has freed a large buffer, it takes others of that size from a heap, and keeps them. A fixed threshold
/// turns that off, so the daemon shrinks again after a large request.
pub fn give_back_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    set_option(libc::M_MMAP_THRESHOLD, 1 << 20);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn set_option(option: libc::c_int, value: libc::c_int) {
    // SAFETY: the call takes no pointer, and only changes how later allocations are made.
    unsafe { libc::mallopt(option, value) };
}
