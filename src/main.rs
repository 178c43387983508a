fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    use_only_built_in_name_services();
    orchestrate::main()
}

/// To look up a host or a user, glibc loads the plugins that `/etc/nsswitch.conf` names. They are
/// built for the machine's glibc, and can crash a program that has another one linked in. Since
/// glibc 2.34, `files` and `dns` need no plugin.
#[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
fn use_only_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings that live forever, and no other thread has started.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
