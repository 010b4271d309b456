//! The example server with a pool of workers, which build their replies in registered memory.
//!
//!     cargo run --example workers -- 127.0.0.1:20049

use nfsrdma_rpc::{Error, Opaque, Options, Procedure, Refusal, Request, Responder, Server};
use std::sync::{Arc, Mutex, mpsc};

const PROGRAM: u32 = 0x2000_0001;

fn answer(request: &Request, responder: Responder) -> Result<(), Error> {
    match request.procedure() {
        Procedure { program: PROGRAM, version: 1, number: 0 } => responder.reply(Ok(&[])),
        Procedure { program: PROGRAM, version: 1, number: 1 } => {
            let mut results = responder.results_buffer(request.arguments().len());
            let reversed = request.arguments().iter().rev();
            results.iter_mut().zip(reversed).for_each(|(to, from)| *to = *from);
            responder.send_buffer(results)
        }
        Procedure { program: PROGRAM, version: 1, .. } => {
            responder.reply(Err(Refusal::NoProcedure))
        }
        Procedure { program: PROGRAM, .. } => responder.reply(Err(Refusal::NoVersion(1, 1))),
        _ => responder.reply(Err(Refusal::NoProgram)),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("usage: workers ADDRESS:PORT")?.parse()?;
    let mut server = Server::bind(address, &Options::new(&Opaque { max_results: 1 << 20 }))?;
    println!("listening on {address}");

    // The clients' credits bound this queue.
    let (queue, calls) = mpsc::channel::<(Request, Responder)>();
    let calls = Arc::new(Mutex::new(calls));
    for _ in 0..4 {
        let calls = calls.clone();
        let next = move || calls.lock().ok()?.recv().ok();
        std::thread::spawn(move || {
            while let Some((request, responder)) = next() {
                if let Err(error) = answer(&request, responder) {
                    eprintln!("{error}");
                }
            }
        });
    }
    while let Some(call) = server.next_call(None)? {
        queue.send(call.split())?;
    }
    Ok(())
}
