//! Prints a C file that compiles only if this crate agrees with the system's headers.

fn assert(c: &str, rust: usize) {
    println!("_Static_assert({c} == {rust}, \"nfsrdma-abi differs\");");
}

fn main() {
    println!("#include <rdma/rdma_cma.h>");
    for layout in nfsrdma_abi::layouts() {
        let name = layout.name.replace('\n', " ");
        assert(&format!("sizeof({name})"), layout.size);
        assert(&format!("_Alignof({name})"), layout.align);
        for field in layout.fields {
            let member = field.name.trim_start_matches("r#");
            assert(&format!("offsetof({name}, {member})"), field.offset);
            assert(&format!("sizeof((({name} *)0)->{member})"), field.size);
        }
    }
    for (name, value) in nfsrdma_abi::numbers() {
        assert(name, value as usize);
    }
}
