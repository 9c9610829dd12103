//! libFuzzer, on the target that `KREACH_FUZZ_TARGET` names.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<kreach_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("KREACH_FUZZ_TARGET").unwrap_or_default();
    kreach_fuzz::find(&name).expect("KREACH_FUZZ_TARGET should name a folder of crates/fuzz/corpus")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
