//! Runs the target that `FUZZ_TARGET` names under libFuzzer. If `FUZZ_SAMPLES` names a directory,
//! the target's samples are first written there.

#![no_main]

use nfsrdma_fuzz::{Reached, Target};
use std::sync::LazyLock;
use std::{env, fs, path::Path};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    Target::named(&name).expect("FUZZ_TARGET is parsers, device, rpc or files")
});

fn write_samples() {
    let Some(directory) = env::var_os("FUZZ_SAMPLES") else { return };
    for seed in 0..300 {
        let path = Path::new(&directory).join(format!("sample-{seed}"));
        fs::write(path, (TARGET.sample)(seed)).expect("FUZZ_SAMPLES is a writable directory");
    }
}

libfuzzer_sys::fuzz_target!(init: write_samples(), |bytes: &[u8]| {
    (TARGET.run)(bytes, &mut Reached::default());
});
