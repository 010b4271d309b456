//! Failures, and shutting down when the peer is dead.

use super::*;
use nfsrdma_abi::IBV_WC_RETRY_EXC_ERR;
use nfsrdma_core::WorkKind;

/// Leaves the server with an idle connection that has a callback out, one in mid-READ, one that is
/// half accepted and one that is only requested. From then on the client is dead. Gives the first.
fn strand(pair: &mut Pair) -> ConnectionId {
    let ((_, idle), (reading, read)) = (pair.connect(), pair.connect());
    pair.server.accepts = false;
    for _ in 0..2 {
        pair.client.endpoint.connect(pair.address).unwrap();
    }
    pair.until(|pair| (pair.server.requests.len() == 2).then_some(()));
    pair.client.endpoint.call(reading, &call(1, 1 << 20)).unwrap();
    pair.client.endpoint.flush();
    pair.server.endpoint.accept(pair.server.requests[0]).unwrap();
    pair.server.endpoint.call(idle, &call(2, 0)).unwrap();
    pair.server.until(|server| {
        let soft = server.endpoint.waiting_for(read).is_some();
        let card = matches!(server.endpoint.no_reply(read, LIMIT), Error::KernelTransport(..));
        (soft || card).then_some(())
    });
    idle
}

#[test]
fn shutdown_with_stranded_connections_ends_in_time_and_frees_the_port_on_both_devices() {
    for role in [CardIs::Neither, CardIs::Server] {
        let card = Card::plug_in(Model::connectx());
        let mut pair = Pair::new(&card, role, |_| {});
        strand(&mut pair);
        let start = Instant::now();
        drop(pair.server);
        // It takes a second at most, whereas the retries would take over four.
        assert!(start.elapsed() < Duration::from_secs(3), "{role:?}");
        assert_eq!((card.objects(), card.pinned()), (0, 0));
        pair.server = Side::new(Endpoint::listen(pair.address, &pair.serving).unwrap());
        let ids = pair.connect();
        pair.echo(ids, &[5000]);
    }
}

#[test]
fn removal_flushes_stranded_connections_and_lets_go_of_the_device() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Server, |_| {});
    let idle = strand(&mut pair);
    card.remove();
    pair.server.drive();
    // That needed nothing more from the owner, who has closed no connection yet.
    assert_eq!((card.objects(), card.pinned(), card.is_open()), (0, 0, false));
    assert_eq!(pair.server.take(idle), Some(Err(CallFailure::ConnectionLost)));
    assert_eq!(pair.server.ended.len(), 4);
    for (_, error) in &pair.server.ended {
        assert!(matches!(error, Error::KernelTransport(_, KernelError::Removed(_))), "{error}");
    }
    for _ in 0..2 {
        assert_eq!(pair.server.endpoint.timeout(), Some(Duration::ZERO));
        let error = pair.server.endpoint.drive().unwrap_err();
        assert_eq!(error.to_string(), "the RDMA device mlx4_0 was removed");
    }
    card.restore();
    pair.server = Side::new(Endpoint::listen(pair.address, &pair.serving).unwrap());
    let ids = pair.connect();
    pair.echo(ids, &[5000]);
}

#[test]
fn a_client_and_a_wildcard_server_outlive_the_device_and_use_it_again() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Client, |_| {});
    pair.address.set_ip(card.address());
    pair.server = Side::new(Endpoint::listen(([0; 4], NFS_PORT).into(), &pair.serving).unwrap());
    let (client, server) = pair.connect();

    // A reply that had come before still counts.
    pair.client.endpoint.call(client, &call(1, 8)).unwrap();
    let reply = echo(&pair.server.until(|side| side.take(server)).unwrap());
    pair.server.endpoint.reply(server, &reply).unwrap();
    pair.server.until(|side| side.endpoint.is_flushed(server).then_some(()));
    card.remove();
    pair.client.next_end();
    assert_eq!(pair.client.take(client), Some(Ok(reply)));
    assert!(card.is_open(), "the server has yet to destroy its queues");
    pair.server.next_end();
    assert_eq!((card.objects(), card.is_open()), (0, false));

    assert!(pair.client.endpoint.connect(pair.address).is_err());
    card.restore();
    let ids = pair.connect();
    pair.echo(ids, &[1 << 20]);
}

#[test]
fn a_failover_ends_the_connections_and_the_listener_listens_anew() {
    let card = Card::plug_in(Model::connectx());
    let mut pair =
        Pair::new(&card, CardIs::Server, |options| options.stall_timeout = Duration::from_secs(2));
    for is_slow in [false, true] {
        let (_, old) = pair.connect();
        card.set_addresses(!is_slow);
        card.fail_over();
        let (ended, error) = pair.until(|pair| pair.server.ended.pop());
        assert_eq!(ended, old);
        says(error, "our address has moved to another port");
        says(pair.until(|pair| pair.client.ended.pop()).1, "the peer disconnected");
        card.set_addresses(true);
        // Until the next attempt to listen, clients are told that nothing does.
        let client = eventually(|| {
            let id = pair.client.endpoint.connect(pair.address).unwrap();
            let is_connected = pair.until(|pair| {
                pair.client.connected.pop().map(|_| true).or(pair.client.ended.pop().map(|_| false))
            });
            assert!(is_connected || is_slow);
            if !is_connected {
                pair.client.endpoint.close(id);
            }
            is_connected.then_some(id)
        });
        let server = pair.until(|pair| pair.server.connected.pop());
        pair.echo((client, server), &[5000]);
        assert_eq!(pair.server.endpoint.device(), NAME);
        pair.client.endpoint.close(client);
        pair.until(|pair| pair.server.ended.pop());
    }
}

#[test]
fn a_listener_whose_address_never_comes_back_fails_with_the_cause() {
    let card = Card::plug_in(Model::connectx());
    let mut pair =
        Pair::new(&card, CardIs::Server, |options| options.stall_timeout = Duration::ZERO);
    card.set_addresses(false);
    card.fail_over();
    let server = &mut pair.server.endpoint;
    // Only its own timer wakes it.
    let error = eventually(|| server.wait(Some(LIMIT)).and_then(|()| server.drive()).err());
    assert!(matches!(error, Error::Kernel(KernelError::ListenerLost(..))), "{error}");
    says(error, "is not an address of mlx4_0");
}

#[test]
fn a_dead_port_ends_even_an_idle_connection() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Client, |options| options.keepalive = None);
    pair.connect();
    card.set_link(false);
    // It sleeps for as long as it says it may.
    let client = &mut pair.client;
    let error = eventually(|| {
        client.endpoint.wait(Some(LIMIT)).unwrap();
        client.drive();
        client.ended.pop()
    });
    assert!(error.1.to_string().contains("port 2 of mlx4_0 is not active"), "{}", error.1);
    assert_eq!(card.pinned(), 0);
    let refused = client.endpoint.connect(pair.address);
    assert!(matches!(refused, Err(Error::Kernel(KernelError::PortDown(..)))));
    card.set_link(true);
    let ids = pair.connect();
    pair.echo(ids, &[4]);
}

#[test]
fn a_port_that_goes_down_just_after_its_flush_is_named_as_the_cause() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Client, |_| {});
    pair.connect();
    card.stop_queue_pairs();
    pair.client.endpoint.wait(Some(LIMIT)).unwrap();
    pair.client.drive();
    card.set_link(false);
    let error = pair.client.next_end();
    assert!(matches!(error, Error::KernelTransport(_, KernelError::PortDown(..))), "{error}");
}

#[test]
fn a_failed_request_is_reported_as_what_it_was() {
    // The peer dies in each case, and like mlx4 the stand-in reports a wrong opcode on failure.
    let fails = |role, kind: WorkKind| {
        let card = Card::plug_in(Model::connectx());
        let mut pair = Pair::new(&card, role, |options| options.ack_timeout = Timeout::new(15));
        let (client, server) = pair.connect();
        let len = if kind == WorkKind::Read { 1 << 20 } else { 8 };
        pair.client.endpoint.call(client, &call(1, len)).unwrap();
        pair.client.endpoint.flush();
        if kind == WorkKind::Write {
            pair.server.until(|side| side.take(server)).unwrap();
            pair.server.endpoint.reply(server, &echo(&call(1, 5000))).unwrap();
        }
        let error =
            if role == CardIs::Client { &mut pair.client } else { &mut pair.server }.next_end();
        let Error::KernelTransport(_, KernelError::Work { kind: reported, status, .. }) = error
        else {
            panic!("{error}");
        };
        assert_eq!((reported, status, error.is_no_answer()), (kind, IBV_WC_RETRY_EXC_ERR, true));
        assert_eq!(card.pinned(), 0);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| fails(CardIs::Client, WorkKind::Send));
        scope.spawn(|| fails(CardIs::Server, WorkKind::Read));
        scope.spawn(|| fails(CardIs::Server, WorkKind::Write));
    });
}

#[test]
fn a_card_that_never_gives_up_is_not_waited_for() {
    let card = Card::plug_in(Model::connectx());
    let mut pair =
        Pair::new(&card, CardIs::Server, |options| options.stall_timeout = Duration::from_secs(1));
    strand(&mut pair);
    card.freeze();
    pair.server.until(|server| (server.ended.len() == 4).then_some(()));
    let ended =
        |text| pair.server.ended.iter().filter(|(_, why)| why.to_string().contains(text)).count();
    // Each of the two senders has 1 s, and 1 s for its own message and for the other's.
    assert_eq!(
        ["nothing was acknowledged for 3s", "no answer", "closed at this end"].map(ended),
        [2, 1, 1]
    );
    assert_eq!(card.pinned(), 0);
}

#[test]
fn a_refused_request_ends_its_connection_with_the_cause() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Client, |_| {});
    let (client, _) = pair.connect();
    card.refuse_sends();
    pair.client.endpoint.call(client, &call(1, 8)).unwrap();
    assert!(pair.client.next_end().to_string().contains("cannot post a work request"));
    assert_eq!(pair.client.take(client), Some(Err(CallFailure::ConnectionLost)));
}
