//! `nfsrdma-async-nfs ADDRESS DIRECTORY`: the `nfs3_server` crate, with NFS on RDMA and MOUNT on TCP.

mod files;

use files::Files;
use nfs3_server::test_reexports::{RPCContext, process_socket};
use nfsrdma_rpc::{AsyncServer, NFS_PORT, Nfs, Options, Request, Responder};
use std::net::IpAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

const MOUNT_PORT: u16 = 20048;
const LAST_FRAGMENT: u32 = 1 << 31;

/// The crate serves only streams of records, so each call gets a stream of its own.
async fn answer(request: Request, responder: Responder, mut context: RPCContext<Files>) -> Outcome {
    context.client_addr = request.peer().to_string();
    let (mut ours, theirs) = tokio::io::duplex(1 << 17);
    tokio::spawn(process_socket(theirs, context));
    ours.write_u32(LAST_FRAGMENT | request.message().len() as u32).await?;
    ours.write_all(request.message()).await?;
    let len = ours.read_u32().await? & !LAST_FRAGMENT;
    let mut reply = responder.buffer(len as usize);
    ours.read_exact(&mut reply).await?;
    Ok(responder.send_buffer(reply)?)
}

#[tokio::main]
async fn main() -> Outcome {
    let [_, address, directory] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: nfsrdma-async-nfs ADDRESS DIRECTORY".into());
    };
    let address: IpAddr = address.parse()?;
    let context = RPCContext::test_ctx("/export", Files::new(directory.into()).into());
    let mounts = TcpListener::bind((address, MOUNT_PORT)).await?;
    let mut server = AsyncServer::bind((address, NFS_PORT).into(), &Options::new(&Nfs)).await?;
    eprintln!("listening");
    loop {
        tokio::select! {
            client = mounts.accept() => drop(tokio::spawn(process_socket(client?.0, context.clone()))),
            call = server.next_call() => {
                let (request, responder) = call?;
                tokio::spawn(answer(request, responder, context.clone()));
            }
        }
    }
}
