fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    tune_allocator();
    // If librdkafka were first, OpenSSL would free its state at exit, under threads that are still ending.
    openssl::init();
    walmask::cli::main()
}

/// Keeps glibc from holding on to freed memory, in each way that no variable of its own has set.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
fn tune_allocator() {
    let settings = [
        // Each reconnection starts new threads, which would spread over eight arenas for each core. With a cut every
        // five seconds, the peak was 120 MB after a minute, and 92 MB with this.
        ("MALLOC_ARENA_MAX", libc::M_ARENA_MAX, 4),
        // Both would otherwise rise with the largest block that was freed, which cost a mapping store 20 MB.
        ("MALLOC_MMAP_THRESHOLD_", libc::M_MMAP_THRESHOLD, 1 << 20),
        ("MALLOC_TRIM_THRESHOLD_", libc::M_TRIM_THRESHOLD, 4 << 20),
    ];
    for (_, parameter, value) in settings.into_iter().filter(|(name, ..)| std::env::var_os(name).is_none()) {
        // SAFETY: it takes no pointer, and no other thread runs yet.
        unsafe { libc::mallopt(parameter, value) };
    }
}
