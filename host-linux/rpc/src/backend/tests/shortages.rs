//! A shortage that may pass makes a client wait, and only a lasting one rejects it.

use super::*;
use nfsrdma_core::DropReason;

/// Longer than a retry of the waiting requests takes.
const A_WHILE: Duration = Duration::from_millis(600);

/// With no memlock limit, a failed allocation is not put down to one.
fn card() -> Card {
    Card::plug_in(Model { memlock: u64::MAX, ..Model::connectx() })
}

/// Starts a connection, and shows that it is neither made nor rejected.
fn start_waiting(pair: &mut Pair) -> ConnectionId {
    let id = pair.client.endpoint.connect(pair.address).unwrap();
    pair.run_for(A_WHILE);
    assert!(
        pair.client.connected.is_empty() && pair.client.ended.is_empty(),
        "{:?}",
        pair.client.ended
    );
    id
}

fn gets_in(pair: &mut Pair, client: ConnectionId) {
    assert_eq!(pair.until(|pair| pair.client.connected.pop()), client);
    let server = pair.until(|pair| pair.server.connected.pop());
    pair.echo((client, server), &[5000]);
}

#[test]
fn a_client_waits_until_the_card_has_room() {
    let card = card();
    let mut pair = Pair::new(&card, CardIs::Server, |_| {});
    card.set_shortage(true);
    let client = start_waiting(&mut pair);
    card.set_shortage(false);
    gets_in(&mut pair, client);
}

#[test]
fn a_client_waits_until_a_new_device_can_be_opened() {
    let card = card();
    let mut pair = Pair::new(&card, CardIs::Neither, |options| options.mtu = Mtu::M2048);
    pair.address.set_ip(card.address());
    let serving = options(&card, card.address());
    let wildcard = Options { device: DeviceChoice::Auto, ..serving };
    pair.server = Side::new(Endpoint::listen(([0; 4], NFS_PORT).into(), &wildcard).unwrap());
    card.fail_over();
    card.set_shortage(true);
    let client = start_waiting(&mut pair);
    card.set_shortage(false);
    gets_in(&mut pair, client);
}

#[test]
fn the_software_device_drops_a_deferred_request_and_the_retransmission_gets_in() {
    let mut pair = Pair::new(&card(), CardIs::Neither, |_| {});
    pair.server.accepts = false;
    let client = pair.client.endpoint.connect(pair.address).unwrap();
    let request = pair.until(|pair| pair.server.requests.pop());
    pair.server.endpoint.defer(request, &"a test");
    let drops: Vec<_> = pair.server.endpoint.device_counters().drops().collect();
    assert_eq!(drops, [(DropReason::CmNoRoom, 1)]);
    pair.server.accepts = true;
    gets_in(&mut pair, client);
}

#[test]
fn a_client_waits_for_the_place_of_an_ended_connection_but_not_for_ever() {
    for role in [CardIs::Neither, CardIs::Server] {
        let card = card();
        let mut pair = Pair::with(&card, role, |_, serving| {
            serving.max_connections = 1;
            serving.shortage_timeout = A_WHILE * 3;
        });
        let (client, ended) = pair.connect();
        pair.client.endpoint.close(client);
        pair.until(|pair| pair.server.ended.pop());

        // One that gives up leaves the place to the next, which is rejected in the end.
        let impatient = start_waiting(&mut pair);
        pair.client.endpoint.close(impatient);
        start_waiting(&mut pair);
        let (_, refusal) = pair.until(|pair| pair.client.ended.pop());
        assert!(matches!(refusal, Error::Rejected(_, _, Some(Denial::Busy))), "{refusal}");

        let client = start_waiting(&mut pair);
        pair.server.endpoint.close(ended);
        gets_in(&mut pair, client);
    }
}

#[test]
fn a_burst_of_as_many_clients_as_the_limit_all_get_in() {
    let mut pair = Pair::new(&card(), CardIs::Neither, |options| options.max_connections = 256);
    // The second burst meets the first one's connections while they close.
    for _ in 0..2 {
        for _ in 0..256 {
            pair.client.endpoint.connect(pair.address).unwrap();
        }
        pair.until(|pair| {
            assert!(pair.client.ended.is_empty(), "{:?}", pair.client.ended);
            for (id, _) in pair.server.ended.drain(..) {
                pair.server.endpoint.close(id);
            }
            (pair.client.connected.len() == 256).then_some(())
        });
        for id in pair.client.connected.drain(..) {
            pair.client.endpoint.close(id);
        }
    }
}
