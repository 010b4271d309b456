//! What `run` does before its program starts. host-linux/preload/tests has the rest.

use std::path::Path;
use std::process::Command;

/// The exit code, and all that was printed.
fn run(command: &Path, arguments: &[&str]) -> (i32, String) {
    let mut run = Command::new(command);
    let output = run.arg("run").args(arguments).env_remove("NFSRDMA_PRELOAD").output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn the_command_alone_says_where_its_library_goes_and_finds_it_there() {
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let prefix = prefix.path().canonicalize().unwrap();
    let command = prefix.join("bin/nfsrdma");
    let library = prefix.join("lib/nfsrdma/libnfsrdma_preload.so");
    for file in [&command, &library] {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    }
    std::fs::hard_link(env!("CARGO_BIN_EXE_nfsrdma"), &command).unwrap();

    let (code, said) = run(&command, &["true"]);
    let remedy = format!("needs {library:?}, which is missing");
    assert!(code == 125 && said.contains(&remedy), "{said}");

    std::fs::write(&library, "").unwrap();
    let (code, said) = run(&command, &["printenv", "LD_PRELOAD"]);
    assert!(code == 0 && said.starts_with(library.to_str().unwrap()), "{said}");
    assert!(run(&command, &["printenv", "ASAN_OPTIONS"]).1.starts_with("verify_asan_link_order=0"));
    assert_eq!(run(&command, &["--pcap", "/nonexistent/file", "true"]).0, 125);
    assert_eq!(run(&command, &["/"]).0, 126);
    assert_eq!(run(&command, &["/nonexistent/file"]).0, 127);
}
