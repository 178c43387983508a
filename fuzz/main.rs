//! Gives libFuzzer the target of `src/fuzz.rs` that `FUZZ_TARGET` names. `fuzz/run` builds and starts it.

#![no_main]

use std::sync::LazyLock;

use orchestrate::fuzz::{FuzzTarget, TARGETS};

static TARGET: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(
    // The usual hook aborts at once, also at a panic of the shell parser, which we catch on purpose.
    init: std::panic::set_hook(Box::new(|panic| eprintln!("{panic}"))),
    |input: &[u8]| (TARGET.run)(&String::from_utf8_lossy(input))
);
