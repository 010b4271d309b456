//! Serves one procedure over RDMA, which sends its arguments back in reverse.
//!
//!     cargo run --example server -- 127.0.0.1:20049

use nfsrdma_rpc::{Opaque, Options, Procedure, Refusal, Server};

const PROGRAM: u32 = 0x2000_0001;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("usage: server ADDRESS:PORT")?.parse()?;
    let mut server = Server::bind(address, &Options::new(&Opaque { max_results: 1 << 20 }))?;
    println!("listening on {address}");
    while let Some(call) = server.next_call(None)? {
        let reversed: Vec<u8> = call.arguments().iter().rev().copied().collect();
        let results = match call.procedure() {
            Procedure { program: PROGRAM, version: 1, number: 0 } => Ok(&[][..]),
            Procedure { program: PROGRAM, version: 1, number: 1 } => Ok(&reversed[..]),
            Procedure { program: PROGRAM, version: 1, .. } => Err(Refusal::NoProcedure),
            Procedure { program: PROGRAM, .. } => Err(Refusal::NoVersion(1, 1)),
            _ => Err(Refusal::NoProgram),
        };
        // One client's trouble, such as too little room for the reply, need not stop the others.
        if let Err(error) = server.reply(call, results) {
            eprintln!("{error}");
        }
    }
    Ok(())
}
