//! Links the image for a fixed address, with `link.ld`.

fn main() {
    println!("cargo::rustc-link-arg=-T{}/link.ld", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg=--no-pie");
    println!("cargo::rerun-if-changed=link.ld");
}
