//! Calls the example server with a short message, which goes inline, and a long one, which the
//! server fetches by RDMA READ and answers by RDMA WRITE.
//!
//!     cargo run --example client -- 127.0.0.1:20049

use nfsrdma_rpc::{Client, Opaque, Options, Procedure};

const REVERSE: Procedure = Procedure { program: 0x2000_0001, version: 1, number: 1 };

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = std::env::args().nth(1).ok_or("usage: client ADDRESS:PORT")?.parse()?;
    // The binding says how long results can be, so that the client can offer room for them.
    let mut client = Client::connect(server, &Options::new(&Opaque { max_results: 1 << 20 }))?;
    for len in [8, 1 << 20] {
        let arguments: Vec<u8> = (0..len).map(|n| (n % 251) as u8).collect();
        let results = client.call(REVERSE, &arguments)?;
        if !results.iter().eq(arguments.iter().rev()) {
            return Err("the results are wrong".into());
        }
        println!("{len} bytes came back reversed");
    }
    Ok(())
}
