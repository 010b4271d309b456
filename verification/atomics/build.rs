//! Takes the C library's `Memory` from its source, and switches its import of atomics to loom's.
//! That library is freestanding, so it cannot import from `nfsrdma-sync`.

const SOURCE: &str = "../../ffi-c/src/memory.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let source = std::fs::read_to_string(SOURCE).expect("the C library's source");
    let find = |text, from| from + source[from..].find(text).expect("its `Memory`");
    let start = find("pub(crate) struct Pointers;", 0);
    let end = find("\n}\n", find("impl Memory for Pointers", start)) + 2;
    let out = std::env::var("OUT_DIR").expect("cargo runs this") + "/pointers.rs";
    let switched = source[start..end].replace("core::sync::atomic", "crate::atomic");
    std::fs::write(out, switched).expect("room for a file");
}
