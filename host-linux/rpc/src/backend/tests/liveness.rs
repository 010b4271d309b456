//! Telling a dead peer from one that is only quiet, with an ACK timeout that keeps this short.

use super::*;
use nfsrdma_core::qp::Failure;

/// With an ACK timeout of 67 ms, the retries run out within 1.9 s.
fn shorten(options: &mut Options) {
    options.ack_timeout = Timeout::new(14);
    options.keepalive = Some(Duration::from_millis(20));
}

#[test]
fn pauses_longer_than_the_retries_harm_neither_side() {
    let address = (free_address(), NFS_PORT).into();
    let mut options = Options::new(&Opaque { max_results: 8 });
    shorten(&mut options);
    let mut server = Server::bind(address, &options).unwrap();
    let pause = Duration::from_secs(3);
    let client = std::thread::spawn(move || {
        let mut client = Client::connect(address, &options).unwrap();
        client.call(ECHO, &[]).unwrap();
        std::thread::sleep(pause);
        client.call(ECHO, &[]).unwrap()
    });
    for pause in [pause, Duration::ZERO] {
        let call = server.next_call(Some(LIMIT)).unwrap().unwrap();
        server.reply(call, Ok(b"here")).unwrap();
        std::thread::sleep(pause);
    }
    assert_eq!(client.join().unwrap(), b"here");
}

#[test]
fn a_peer_that_dies_silently_is_noticed_and_explained() {
    let mut pair = Pair::new(&Card::plug_in(Model::connectx()), CardIs::Neither, shorten);
    pair.connect();
    let error = pair.server.next_end();
    assert!(matches!(error, Error::Transport(_, Failure::NoAck { .. })), "{error}");
    says(error, "the peer is down or unreachable, or its queue pair is gone");
}
