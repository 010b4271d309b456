//! Bulk data in the caller's own buffers, and messages that are kept or built in place.

use super::*;

const ROLES: [CardIs; 4] = [CardIs::Client, CardIs::Server, CardIs::Both, CardIs::Neither];
const LEN: usize = 300_001;

/// The argument and the result are each one opaque, which is DDP-eligible.
struct Bulk;

impl Binding for Bulk {
    fn plan(&self, _: Procedure, _: &[u8]) -> Plan {
        let mut plan = Plan::new(LEN as u32 + 7);
        (plan.argument, plan.result) = (Some(0), Some(LEN as u32));
        plan
    }

    fn result(&self, _: Procedure, _: &[u8], nth: usize) -> Option<usize> {
        (nth == 0).then_some(0)
    }
}

fn data(len: usize) -> Bytes {
    (0..len).map(|n| (n % 251) as u8).collect()
}

/// Sends `len` bytes from our own memory, and gives the server's call.
fn call_direct(pair: &mut Pair, ids: (ConnectionId, ConnectionId), len: usize) -> Bytes {
    let head = [&CallHeader::encode(9, ECHO)[..], &(len as u32).to_be_bytes()].concat();
    let own = OwnBuffers::default().argument(head.len(), data(len));
    pair.client.endpoint.call_direct(ids.0, &head, &mut own.result(BytesMut::zeroed(LEN))).unwrap();
    match pair.until(|pair| pair.server.endpoint.take(ids.1)) {
        OwnedMessage::Call(call) => call,
        other => panic!("{other:?}"),
    }
}

fn echo_in_place(pair: &mut Pair, ids: (ConnectionId, ConnectionId), call: &[u8]) -> OwnedMessage {
    let reply = echo(call);
    let mut buffer = pair.server.endpoint.allocate(ids.1, reply.len()).unwrap();
    buffer.copy_from_slice(&reply);
    pair.server.endpoint.send_buffer(ids.1, &mut buffer).unwrap();
    pair.until(|pair| pair.client.endpoint.take(ids.0))
}

#[test]
fn bulk_data_is_copied_by_neither_end_and_is_registered_only_for_its_call() {
    for role in ROLES {
        let card = Card::plug_in(Model::connectx());
        let mut pair = Pair::new(&card, role, |options| options.binding = &Bulk);
        let ids = pair.connect();
        let pinned = card.pinned();
        let call = call_direct(&mut pair, ids, LEN);
        assert_eq!(card.pinned() > pinned, matches!(role, CardIs::Client | CardIs::Both));
        let OwnedMessage::Reply(reply) = echo_in_place(&mut pair, ids, &call) else { panic!() };
        assert!(reply.data().unwrap() == data(LEN) && reply.results().len() == 4);
        assert_eq!(card.pinned(), pinned);
        for (side, id) in [(&pair.client, ids.0), (&pair.server, ids.1)] {
            let copied = side.endpoint.counters(id).unwrap().bytes_copied;
            assert!(copied < 1000, "{role:?}: {copied}");
        }
    }
}

#[test]
fn short_data_and_data_that_cannot_be_registered_end_up_in_the_same_place() {
    for (len, is_short_of_memory) in [(0, false), (5, false), (4096, false), (LEN, true)] {
        let card = Card::plug_in(Model::connectx());
        let mut pair = Pair::new(&card, CardIs::Client, |options| options.binding = &Bulk);
        let ids = pair.connect();
        card.set_shortage(is_short_of_memory);
        let call = call_direct(&mut pair, ids, len);
        let OwnedMessage::Reply(reply) = echo_in_place(&mut pair, ids, &call) else { panic!() };
        assert!(reply.data().unwrap() == data(len), "{len}");
        assert_eq!(reply.placed(), Some((28, len)));
    }
}

#[test]
fn a_server_that_writes_to_a_revoked_buffer_loses_its_connection() {
    for role in ROLES {
        let card = Card::plug_in(Model::connectx());
        let mut pair = Pair::new(&card, role, |options| options.binding = &Bulk);
        let ids = pair.connect();
        let call = call_direct(&mut pair, ids, LEN);
        pair.client.endpoint.revoke(ids.0, 9).unwrap();
        let outcome = echo_in_place(&mut pair, ids, &call);
        assert!(matches!(outcome, OwnedMessage::Failed(9, CallFailure::ConnectionLost)));
    }
}

#[test]
fn closing_a_connection_ends_its_calls_registrations_and_leaves_kept_calls_whole() {
    let card = Card::plug_in(Model::connectx());
    let mut pair = Pair::new(&card, CardIs::Both, |options| options.binding = &Bulk);
    let ids = pair.connect();
    let call = call_direct(&mut pair, ids, LEN);
    drop(pair);
    assert_eq!(card.pinned(), 0);
    assert!(call[44..][..LEN] == data(LEN));
}
