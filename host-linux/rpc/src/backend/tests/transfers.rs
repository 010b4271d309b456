//! Data, within a card's limits.

use super::*;
use nfsrdma_verbs_double::Invalidation;

const LENGTHS: [usize; 8] = [0, 4, 3996, 4100, 65_540, 1 << 20, 1 << 20, 1024];

#[test]
fn messages_of_every_size_cross_in_either_role_with_no_further_registration() {
    for role in [CardIs::Client, CardIs::Server, CardIs::Both] {
        let card = Card::plug_in(Model::connectx());
        let mut pair = Pair::new(&card, role, |_| {});
        let (client, server) = pair.connect();
        let registrations = card.registrations();
        pair.echo((client, server), &LENGTHS.repeat(3));
        assert_eq!(card.registrations(), registrations);
        assert_eq!(pair.client.endpoint.mtu(client), Some(Mtu::M2048));
        assert_eq!(pair.server.endpoint.mtu(server), Some(Mtu::M2048));
        assert_eq!(pair.client.endpoint.terms(client).unwrap().inline_send, 4096);

        pair.server.endpoint.call(server, &call(9, 100)).unwrap();
        assert_eq!(pair.until(|pair| pair.client.take(client)), Ok(call(9, 100)));
        pair.client.endpoint.close(client);
        let (_, end) = pair.until(|pair| pair.server.ended.pop());
        assert!(end.to_string().ends_with("the peer disconnected"), "{role:?}: {end}");
    }
}

#[test]
fn keys_are_invalidated_only_by_a_card_that_can_and_never_on_one() {
    for (model, role, expected) in [
        (Model::connectx(), CardIs::Server, 0),
        (Model::connectx_3(), CardIs::Server, 3),
        (Model::connectx_3(), CardIs::Client, 0),
        // These two have the capability flag, and would end the connection at the first reply.
        (Model::broadcom(), CardIs::Server, 0),
        (Model { invalidation: Invalidation::Refused, ..Model::connectx_3() }, CardIs::Server, 0),
    ] {
        let card = Card::plug_in(model);
        let mut pair = Pair::new(&card, role, |_| {});
        let ids = pair.connect();
        pair.echo(ids, &[100, 8, 100]);
        assert_eq!(pair.server.endpoint.terms(ids.1).unwrap().remote_invalidation, expected > 0);
        assert_eq!(pair.server.endpoint.counters(ids.1).unwrap().invalidations, expected);
    }
}

#[test]
fn every_limit_comes_from_the_attributes() {
    for role in [CardIs::Client, CardIs::Server] {
        let mut model = Model::connectx();
        let device = &mut model.device;
        let port = &mut model.port;
        device.max_qp_wr = if role == CardIs::Client { 6 } else { 99 };
        device.max_cqe = if role == CardIs::Client { 99 } else { 12 };
        device.max_qp_rd_atom = 2;
        device.max_qp_init_rd_atom = 1;
        device.max_sge = 1;
        device.max_mr_size = 1 << 19;
        port.max_msg_sz = 1 << 17;
        let card = Card::plug_in(model);
        let mut pair = Pair::new(&card, role, |options| options.credits = 1024);
        let (client, server) = pair.connect();
        pair.echo((client, server), &[100_000, 8, 5000].repeat(10));
        if role == CardIs::Server {
            assert_eq!(pair.client.endpoint.terms(client).unwrap().credits, 3);
        } else {
            assert_eq!(
                pair.client.endpoint.call(client, &call(1, 1 << 17)),
                Err(SendError::TooLarge)
            );
        }
    }
}

#[test]
fn a_keepalive_is_a_write_with_no_sge() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Both, |options| {
        options.keepalive = Some(Duration::from_millis(2))
    });
    let ids = pair.connect();
    pair.run_for(Duration::from_millis(100));
    pair.echo(ids, &[4]);
}

#[test]
fn the_blocking_client_and_server_sleep_until_the_card_wakes_them() {
    let card = Card::plug_in(Model::connectx());
    let address = (card.address(), NFS_PORT).into();
    let options = options(&card, card.address());
    let mut server = Server::bind(address, &options).unwrap();
    assert_eq!(server.device(), NAME);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..200 {
                let call = server.next_call(Some(LIMIT)).unwrap().unwrap();
                let arguments = call.arguments().to_vec();
                server.reply(call, Ok(&arguments)).unwrap();
            }
        });
        // A lost wake-up would cost the second until the next check, each time.
        let mut client = Client::connect(address, &options).unwrap();
        let start = Instant::now();
        for nth in 0..200 {
            let arguments = vec![nth; usize::from(nth) * 40];
            assert_eq!(client.call(ECHO, &arguments).unwrap(), arguments);
            assert!(start.elapsed() < LIMIT);
        }
    });
}
