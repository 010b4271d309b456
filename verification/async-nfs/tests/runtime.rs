//! The async client and server beside a runtime that stalls, or is dropped.

use nfsrdma_rpc::*;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

const ECHO: Procedure = Procedure { program: 7, version: 1, number: 1 };

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

async fn pair() -> (AsyncServer, AsyncClient) {
    let address: SocketAddr = "127.0.0.1:20049".parse().unwrap();
    let mut options = Options::new(&Opaque { max_results: 1 << 20 });
    (options.udp_port, options.keepalive) = (0, Some(Duration::from_millis(50)));
    let server = AsyncServer::bind(address, &options).await.unwrap();
    options.udp_port = server.udp_port();
    (server, AsyncClient::connect(address, &options).await.unwrap())
}

async fn echo(mut server: AsyncServer) {
    while let Ok((request, responder)) = server.next_call().await {
        tokio::spawn(async move {
            let pause = request.arguments().first().copied().unwrap_or(0);
            tokio::time::sleep(Duration::from_millis(pause.into())).await;
            responder.reply(Ok(request.arguments())).unwrap();
        });
    }
}

#[test]
fn tasks_call_at_once_and_a_dropped_future_cancels_only_its_call() {
    runtime().block_on(async {
        let (server, client) = pair().await;
        tokio::spawn(echo(server));
        let tasks = Vec::from_iter((0..50).map(|nth| {
            let client = client.clone();
            tokio::spawn(async move {
                let arguments = vec![50 - nth; 4 << (nth % 18)];
                assert!(client.call(ECHO, arguments.clone()).await.unwrap().results() == arguments);
            })
        }));
        let slow = client.call(ECHO, vec![255; 4]);
        tokio::time::timeout(Duration::from_millis(20), slow).await.unwrap_err();
        for task in tasks {
            task.await.unwrap();
        }
    });
}

#[test]
fn calls_and_keepalives_are_acknowledged_while_the_runtime_stalls() {
    runtime().block_on(async {
        let (server, client) = pair().await;
        let pending = client.prepare(ECHO).arguments(vec![0; 1 << 20]).send();
        // Longer than a peer lasts that acknowledges nothing.
        std::thread::sleep(Duration::from_secs(11));
        tokio::spawn(echo(server));
        assert_eq!(pending.await.unwrap().results().len(), 1 << 20);
    });
}

/// Closing waits for a DREP, and a peer that is not driven sends none.
#[test]
fn dropping_a_runtime_does_not_wait_for_a_silent_peer() {
    let runtime = runtime();
    let address: SocketAddr = "127.0.0.1:20049".parse().unwrap();
    let mut options = Options::new(&Opaque { max_results: 1024 });
    options.udp_port = 0;
    let server = runtime.block_on(AsyncServer::bind(address, &options)).unwrap();
    options.udp_port = server.udp_port();
    let mut silent = Endpoint::client(address.ip(), &options).unwrap();
    silent.connect(address).unwrap();
    while !matches!(silent.next_event(), Some(EndpointEvent::Connected(_))) {
        silent.wait(Some(Duration::from_millis(10))).unwrap();
        silent.drive().unwrap();
    }
    runtime.spawn(echo(server));
    runtime.block_on(tokio::task::yield_now());
    drop(runtime);
    // It is still closing in the background, and so still has its port.
    let port = std::net::UdpSocket::bind((address.ip(), options.udp_port));
    assert_eq!(port.unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
}
