//! Messages that are not copied: built in place, kept, or in the caller's own memory.

use super::*;
use nfsrdma_core::Remote;
use nfsrdma_core::rpc::{Channel, Direct, External, SendError, Span, Wait};

/// Runs an engine's method with its checked channel.
macro_rules! on {
    ($net:expr, $end:expr, $method:ident($($argument:expr),*)) => {{
        let (engine, mut channel) = $end.split_checked(&mut $net);
        engine.$method(&mut channel, $($argument),*)
    }};
}

/// Builds a message a little way into a longer buffer.
fn build(net: &mut Network, end: &mut RpcEnd, message: &[u8]) -> Span {
    let (engine, mut channel) = end.split_checked(net);
    let buffer = engine.allocate(&mut channel, message.len() + 100).unwrap();
    let span = Span { offset: buffer.offset + 36, len: message.len() as u32 };
    channel.borrow_spans(Span::default(), span).unwrap().1.copy_from_slice(message);
    span
}

fn contents(net: &mut Network, end: &mut RpcEnd, span: Span) -> Vec<u8> {
    end.split_checked(net).1.borrow_spans(span, Span::default()).unwrap().0.to_vec()
}

/// Adds memory to an end's node, outside its arena.
fn own_memory(net: &mut Network, end: &RpcEnd, bytes: &[u8]) -> External {
    let memory = &mut net[end.end.node].memory;
    memory.extend(bytes);
    External { location: (memory.len() - bytes.len()) as u64, len: bytes.len() as u32 }
}

fn direct(argument: Option<(usize, External)>, result: Option<External>) -> Direct {
    let mut direct = Direct::default();
    direct.argument = argument;
    direct.result = result;
    direct
}

fn without_data(message: &[u8], position: usize, len: usize) -> Vec<u8> {
    [&message[..position], &message[position + len.next_multiple_of(4)..]].concat()
}

/// Messages of every shape: inline, with a Read or Write chunk, and long.
fn exchanges(len: usize) -> [(Vec<u8>, Vec<u8>); 3] {
    let data = pattern(1, len);
    [
        (v4_write(1, &data).0, success(1, &[])),
        (v4_read(2, len), v4_read_reply(2, &data)),
        (nfs_call(3, 4, 1, &[&words(&[0, 0, 1, 99]), &data]), success(3, &[&data])),
    ]
}

#[test]
fn a_message_that_is_built_in_place_arrives_whole_and_its_chunk_is_not_copied() {
    // There is memory for one message only, so a buffer that is not freed stops the next.
    let mut both = ClientServer::new(|config| config.chunk_memory = 128 << 10);
    for len in [0, 1, 3000, 4093, 4094, 4095, 4096, 100_001] {
        for (call, reply) in exchanges(len) {
            let copied = |both: &ClientServer| {
                both.client.engine.counters().bytes_copied
                    + both.server.engine.counters().bytes_copied
            };
            let before = copied(&both);
            let span = build(&mut both.net, &mut both.client, &call);
            on!(both.net, both.client, call_in_place(span)).unwrap();
            assert_eq!(on!(both.net, both.client, call_in_place(span)), Err(SendError::NotLent));
            assert!(both.run_until_idle() == [vec![], vec![Got::Call(call)]], "{len}");
            let span = build(&mut both.net, &mut both.server, &reply);
            on!(both.net, both.server, reply_in_place(span)).unwrap();
            assert!(on!(both.net, both.server, release(span)).is_err());
            assert!(both.run_until_idle() == [vec![Got::Reply(reply)], vec![]], "{len}");
            assert!(len < 4093 || copied(&both) - before < 600, "{len}");
        }
    }
    let before = both.server.engine.counters().bytes_copied;
    both.exchange(&v3_read(4, 100_000), &v3_read_reply(4, &[1; 100_000]));
    assert_eq!(both.server.engine.counters().bytes_copied - before, 100_128);
}

#[test]
fn a_message_may_be_split_into_parts_anywhere() {
    let mut both = ClientServer::new(|config| config.chunk_memory = 128 << 10);
    for cut in [0, 3, 7, 23, 24] {
        for (call, reply) in [0, 90_001].into_iter().flat_map(exchanges) {
            let parts = [&call[..cut], &[], &call[cut..]];
            on!(both.net, both.client, call_vectored(&parts)).unwrap();
            let again = on!(both.net, both.client, call_vectored(&parts));
            assert_eq!(again, Err(SendError::DuplicateXid));
            assert!(both.run_until_idle() == [vec![], vec![Got::Call(call.clone())]]);
            on!(both.net, both.server, reply_vectored(&[&reply[..cut], &reply[cut..]])).unwrap();
            let again = on!(both.net, both.server, reply_vectored(&[&reply[..24]]));
            assert_eq!(again, Err(SendError::UnknownXid));
            assert!(both.run_until_idle() == [vec![Got::Reply(reply)], vec![]]);
        }
    }
    assert!(both.server.engine.has_room_beside_loans());
    assert_eq!(on!(both.net, both.client, call_vectored(&[[0; 7]])), Err(SendError::NotRpc));
    both.client.call(&mut both.net, &null(5)).unwrap();
    both.run_until_idle();
    let too_long = [success(5, &[]), vec![0; 200_000]];
    assert_eq!(on!(both.net, both.server, reply_vectored(&too_long)), Err(SendError::TooLarge));
    assert_eq!(both.run_until_idle(), [vec![Got::Failed(5, CallFailure::Chunk)], vec![]]);
}

#[test]
fn several_write_chunks_and_a_reply_chunk_are_filled_in_place_as_by_copying() {
    let read = |data: &[u8]| [words(&[25, 0, 1]), opaque(data)].concat();
    for tail in [0, 9000] {
        let getattr = [words(&[9, 0, 1, 0x1A]), opaque(&pattern(4, tail))].concat();
        let reads = [(1, 5001), (2, 2), (3, 7003)].map(|(seed, len)| read(&pattern(seed, len)));
        let reply = success(7, &[&words(&[0, 0, 4]), &reads.concat(), &getattr]);
        let [copied, in_place] = [false, true].map(|in_place| {
            let mut rig = RawPeer::new(Role::Server, |_| {});
            let writes = (0..3).map(|nth| vec![rig.segment(nth * 8000, 8000)]).collect();
            let reply_chunk = Some(vec![rig.segment(24_000, 16_000)]);
            rig.send(&Wire { writes, reply: reply_chunk, ..Wire::of(&v4_read(7, 1)) }.encode());
            if in_place {
                let span = build(&mut rig.net, &mut rig.ours, &reply);
                on!(rig.net, rig.ours, reply_in_place(span)).unwrap();
            } else {
                rig.ours.reply(&mut rig.net, &reply).unwrap();
            }
            (Wire::decode(&rig.received()[0]), rig.net.memory(rig.peer)[..40_000].to_vec())
        });
        assert_eq!((copied.0.nomsg, copied.0.writes[2][0].length), (tail > 0, 7003));
        assert!(copied == in_place);
    }
}

#[test]
fn a_kept_call_outlives_its_reply_and_others_wait_for_its_memory() {
    let mut rig = RawPeer::new(Role::Server, |config| config.chunk_memory = 128 << 10);
    let (call, position) = v4_write(1, &pattern(1, 90_000));
    rig.net.memory(rig.peer)[..90_000].copy_from_slice(&call[position..][..90_000]);
    let reads = vec![ReadSegment { position: position as u32, segment: rig.segment(0, 90_000) }];
    let wire = Wire { reads, ..Wire::of(&without_data(&call, position, 90_000)) }.encode();
    rig.net.memory(rig.peer)[100_000..][..wire.len()].copy_from_slice(&wire);
    rig.net.post(rig.peer, 0, Operation::Send, &[rig.peer.sge(100_000, wire.len())]);
    for _ in 0..2 {
        rig.net.run();
        rig.ours.complete(&mut rig.net);
    }
    assert_eq!(rig.ours.engine.waiting_for(), Some(Wait::Poll));
    rig.ours.poll(&mut rig.net, |_| ()).unwrap();
    let kept = rig.ours.engine.keep().unwrap();
    assert!(rig.ours.engine.keep().is_none() && !rig.ours.engine.has_room_beside_loans());
    assert_eq!(rig.ours.engine.waiting_for(), Some(Wait::Answers(1)));
    assert_eq!(on!(rig.net, rig.ours, reply_in_place(kept)), Err(SendError::NotLent));
    rig.answer(&success(1, &[]));

    rig.net.memory(rig.peer)[0] ^= 1;
    assert_eq!(rig.send(&wire), []);
    assert_eq!(rig.ours.engine.waiting_for(), Some(Wait::ChunkMemory(89 << 10)));
    assert!(contents(&mut rig.net, &mut rig.ours, kept) == call);
    on!(rig.net, rig.ours, release(kept)).unwrap();
    assert!(on!(rig.net, rig.ours, release(kept)).is_err());
    assert_eq!(rig.ours.engine.waiting_for(), Some(Wait::Completions(1)));
    assert!(matches!(&rig.run_until_idle()[..], [Got::Call(next)] if *next != call));
}

#[test]
fn a_reply_that_came_inline_cannot_be_kept_although_its_call_offered_a_chunk() {
    let mut both = ClientServer::new(|_| {});
    both.client.call(&mut both.net, &v3_read(1, 9000)).unwrap();
    assert_eq!(both.client.call(&mut both.net, &null(2)), Err(SendError::Busy));
    assert_eq!(both.client.engine.waiting_for(), Some(Wait::Credit(1)));
    both.run_until_idle();
    assert_eq!(both.client.engine.waiting_for(), Some(Wait::Replies(1)));
    both.server.reply(&mut both.net, &success(1, &[&words(&[5, 0])])).unwrap();
    both.net.run();
    both.client.complete(&mut both.net);
    both.client.poll(&mut both.net, |_| ()).unwrap();
    assert_eq!((both.client.engine.keep(), both.client.engine.waiting_for()), (None, None));
}

#[test]
fn bulk_data_goes_from_and_to_the_callers_own_memory_with_no_chunk_memory() {
    let mut both = ClientServer::new(|_| {});
    for len in [1, 4093, 1 << 20] {
        let data = pattern(len as u64, len);
        let before = both.client.engine.counters().bytes_copied;
        let memory = own_memory(&mut both.net, &both.client, &data);
        let (call, position) = v4_write(1, &data);
        let (reduced, direct_call) =
            (without_data(&call, position, len), direct(Some((position, memory)), None));
        on!(both.net, both.client, call_direct(&reduced, &direct_call)).unwrap();
        assert!(both.run_until_idle() == [vec![], vec![Got::Call(call)]]);
        both.server.reply(&mut both.net, &success(1, &[])).unwrap();
        both.run_until_idle();

        let room = own_memory(&mut both.net, &both.client, &vec![0xEE; len + 9]);
        on!(both.net, both.client, call_direct(&v4_read(2, len), &direct(None, Some(room))))
            .unwrap();
        both.run_until_idle();
        let reply = v4_read_reply(2, &data);
        both.server.reply(&mut both.net, &reply).unwrap();
        let expected = Got::Direct(without_data(&reply, 104, len), 104, len);
        assert_eq!(both.run_until_idle(), [vec![expected], vec![]]);
        let placed = &both.net.memory(both.client.end)[room.location as usize..];
        assert!(*placed == [data, vec![0xEE; 9]].concat());
        assert!(both.client.engine.counters().bytes_copied - before < 400);
        assert_eq!(both.net.device(both.client.end).usage().keys, 1);
    }

    // A WRITE that ends its COMPOUND has a reply of known length, so it needs no Reply chunk.
    let mut rig = RawPeer::new(Role::Client, |config| config.chunk_memory = 0);
    let memory = own_memory(&mut rig.net, &rig.ours, &[1; 9000]);
    let call = nfs_call(1, 4, 1, &[&words(&[0, 0, 1, 38]), &[5; 28], &words(&[9000])]);
    on!(rig.net, rig.ours, call_direct(&call, &direct(Some((call.len(), memory)), None))).unwrap();
    let wire = Wire::decode(&rig.received()[0]);
    assert_eq!((wire.reads.len(), wire.reply, wire.inline), (1, None, call));
}

#[test]
fn data_that_the_binding_does_not_allow_in_a_chunk_is_refused() {
    let mut both = ClientServer::new(|_| {});
    let memory = own_memory(&mut both.net, &both.client, &[0; 8000]);
    let (write, position) = v4_write(1, &[0; 8000]);
    let reduced = without_data(&write, position, 8000);
    let argument = |position, len| direct(Some((position, External { len, ..memory })), None);
    for (call, direct) in [
        (reduced.clone(), argument(position - 4, 8000)),
        (reduced.clone(), argument(position, 7999)),
        (reduced.clone(), argument(usize::MAX, 8000)),
        ([reduced, vec![0; 4000]].concat(), argument(position, 8000)),
        (null(1), direct(None, Some(memory))),
        (v3_read(1, 0), direct(None, Some(memory))),
    ] {
        let sent = on!(both.net, both.client, call_direct(&call, &direct));
        assert_eq!(sent, Err(SendError::NotEligible), "{direct:?}");
    }
    let callback = on!(both.net, both.server, call_direct(&null(1), &direct(None, Some(memory))));
    assert_eq!(callback, Err(SendError::NotEligible));
    assert_eq!(both.net.device(both.client.end).usage().keys, 1);
}

#[test]
fn the_peer_reaches_only_what_the_call_asks_for_and_only_until_it_ends_or_is_revoked() {
    for case in ["within", "beyond", "after the reply", "revoked"] {
        let mut rig = RawPeer::new(Role::Client, |_| {});
        let room = own_memory(&mut rig.net, &rig.ours, &[0xEE; 9000]);
        on!(rig.net, rig.ours, call_direct(&v3_read(7, 8000), &direct(None, Some(room)))).unwrap();
        let Segment { remote, length } = Wire::decode(&rig.received()[0]).writes[0][0];
        assert_eq!(length, 8000);
        match case {
            "after the reply" => _ = rig.send(&Wire::of(&v3_read_reply(7, b"short")).encode()),
            "revoked" => on!(rig.net, rig.ours, revoke(7)).unwrap(),
            _ => {}
        }
        let remote = Remote { address: remote.address + u64::from(case == "beyond"), ..remote };
        rig.net.post(rig.peer, 1, Operation::Write(remote), &[rig.peer.sge(0, 8000)]);
        let got = rig.run_until_idle();
        let memory = &rig.net.memory(rig.ours.end)[room.location as usize..];
        let changed = memory.iter().filter(|byte| **byte != 0xEE).count();
        assert_eq!(changed, if case == "within" { 8000 } else { 0 }, "{case}");
        if case == "revoked" {
            assert_eq!(got, [Got::Failed(7, CallFailure::ConnectionLost)]);
        }
    }
}

#[test]
fn a_reply_that_claims_more_than_the_callers_memory_holds_is_bad() {
    let mut rig = RawPeer::new(Role::Client, |_| {});
    let room = own_memory(&mut rig.net, &rig.ours, &[0; 5001]);
    on!(rig.net, rig.ours, call_direct(&v3_read(7, 8000), &direct(None, Some(room)))).unwrap();
    let offered = Wire::decode(&rig.received()[0]).writes[0][0];
    let reply = without_data(&v3_read_reply(7, &[0; 5004]), 128, 5004);
    let writes = vec![vec![Segment { length: 5004, ..offered }]];
    let got = rig.send(&Wire { writes, ..Wire::of(&reply) }.encode());
    assert_eq!(got, [Got::Failed(7, CallFailure::BadReply)]);
}

#[test]
fn a_call_or_probe_before_the_queue_pair_is_connected_loses_nothing() {
    let mut net = Network::new(1);
    let node = net.add_node(0);
    let mut client = RpcEnd::new(&mut net, node, &config(Role::Client, |_| {}));
    assert_eq!(client.call(&mut net, &null(1)), Err(SendError::NotConnected));
    on!(net, client, probe());
    assert!(!client.engine.is_lost() && client.engine.waiting_for().is_none());
}

#[test]
fn revoking_ends_access_to_the_callers_own_memory_and_to_no_other() {
    let (write, position) = v4_write(7, &[1; 8000]);
    for (is_direct, call, revoked) in [
        (true, without_data(&write, position, 8000), 1),
        (false, write, 0),
        (false, v3_read(7, 8000), 0),
    ] {
        let mut rig = RawPeer::new(Role::Client, |_| {});
        let memory = own_memory(&mut rig.net, &rig.ours, &[1; 8000]);
        let direct = direct(is_direct.then_some((position, memory)), None);
        on!(rig.net, rig.ours, call_direct(&call, &direct)).unwrap();
        let before = rig.net.device(rig.ours.end).usage().keys;
        assert_eq!(on!(rig.net, rig.ours, revoke(8)), Err(SendError::UnknownXid));
        on!(rig.net, rig.ours, revoke(7)).unwrap();
        assert_eq!(before - rig.net.device(rig.ours.end).usage().keys, revoked);
    }
}

#[test]
fn a_buffer_or_a_message_in_parts_may_fill_the_chunk_memory_and_no_more() {
    const ALL: usize = 64 << 10;
    let mut both = ClientServer::new(|config| config.chunk_memory = ALL as u32);
    assert_eq!(on!(both.net, both.client, allocate(ALL + 1)), Err(SendError::TooLarge));
    let buffer = on!(both.net, both.client, allocate(ALL)).unwrap();
    on!(both.net, both.client, release(buffer)).unwrap();

    let wrong_way = on!(both.net, both.client, call_vectored(&[success(1, &[]), vec![0; ALL]]));
    assert_eq!(wrong_way, Err(SendError::NotRpc));
    let parts = |len: usize| [null(1), vec![0; len - null(1).len()]];
    assert_eq!(
        on!(both.net, both.client, call_vectored(&parts(ALL + 1))),
        Err(SendError::TooLarge)
    );
    assert_eq!(on!(both.net, both.client, call_vectored(&parts(ALL))), Ok(()));
}

#[test]
fn an_empty_argument_is_not_put_in_a_chunk() {
    let mut both = ClientServer::new(|_| {});
    let (call, position) = v4_write(1, &[]);
    let memory = own_memory(&mut both.net, &both.client, &[]);
    let sent =
        on!(both.net, both.client, call_direct(&call, &direct(Some((position, memory)), None)));
    assert_eq!(sent, Err(SendError::NotEligible));
}

#[test]
fn a_server_copies_only_what_came_inline_beside_a_read_chunk() {
    let mut both = ClientServer::new(|_| {});
    let call = v4_write(1, &[1; 8000]).0;
    both.client.call(&mut both.net, &call).unwrap();
    both.run_until_idle();
    assert_eq!(both.server.engine.counters().bytes_copied, call.len() as u64 - 8000);
}

#[test]
fn a_lost_engine_waits_only_until_its_failed_calls_are_taken() {
    let mut rig = RawPeer::new(Role::Client, |_| {});
    rig.ours.call(&mut rig.net, &null(1)).unwrap();
    rig.net.drop_if(|_| true);
    rig.net.run();
    rig.ours.complete(&mut rig.net);
    assert!(rig.ours.engine.is_lost());
    let wait = rig.ours.engine.waiting_for().unwrap();
    assert_eq!(wait.to_string(), "the application to take a message");
    assert_eq!(rig.run_until_idle(), [Got::Failed(1, CallFailure::ConnectionLost)]);
    assert_eq!(rig.ours.engine.waiting_for(), None);
}
