//! With the feature `embedded-library`, a release build makes the library of `nfsrdma run` too, so that the
//! command can carry it. Stable Cargo has no dependency on another package's shared library.

use std::env::{var, var_os};
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=build.rs");
    if var_os("CARGO_FEATURE_EMBEDDED_LIBRARY").is_none() || var("PROFILE")? != "release" {
        return Ok(std::fs::write(out.join("library"), [])?);
    }
    for source in
        ["../preload", "../abi", "../progress", "../soft", "../../core", "../../Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={source}");
    }
    let target = var("TARGET")?;
    let status = Command::new(var("CARGO")?)
        .args([
            "build",
            "--locked",
            "--release",
            "-p",
            "nfsrdma-preload",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(out.join("target"))
        .status()?;
    if !status.success() {
        return Err(
            "libnfsrdma_preload.so was not built: --no-default-features leaves it out".into()
        );
    }
    std::fs::copy(
        out.join("target").join(target).join("release/libnfsrdma_preload.so"),
        out.join("library"),
    )?;
    Ok(())
}
