//! The engine against channels that the tests script, and the check of who owns each buffer.

use super::*;
use nfsrdma_core::rpc::{Channel, ChannelError, Engine, SendError, Slot, Span, Wait, Work};
use nfsrdma_core::{Access, Key, Remote};
use nfsrdma_sim::ownership::{CheckedChannel, DeviceSpans};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A channel with only the required methods. It records requests, and runs none.
#[derive(Default)]
struct Recorder {
    arena: Vec<u8>,
    posted: Vec<(u32, Work)>,
    keys: Vec<Key>,
    /// It refuses to expose a chunk once it has this many keys.
    key_limit: usize,
}

impl Channel for Recorder {
    fn arena(&mut self) -> &mut [u8] {
        &mut self.arena
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        self.posted.push((id, work));
        Ok(())
    }

    fn expose(&mut self, span: Span, _: Access) -> Result<Remote, ChannelError> {
        if self.keys.len() == self.key_limit {
            return Err(ChannelError);
        }
        self.keys.push(Key(span.offset));
        Ok(Remote { address: span.offset.into(), key: Key(span.offset) })
    }

    fn conceal(&mut self, key: Key) {
        self.keys.retain(|held| *held != key);
    }
}

impl Recorder {
    fn new(arena_len: usize) -> Self {
        Self { arena: vec![0; arena_len], key_limit: 2, ..Self::default() }
    }

    /// Completes the oldest receive with this message.
    fn deliver(&mut self, engine: &mut Engine<Vec<Slot>>, wire: &Wire) {
        let (id, Work::Receive(buffer)) = self.posted.remove(0) else { panic!("no receive") };
        let message = wire.encode();
        self.arena[buffer.offset as usize..][..message.len()].copy_from_slice(&message);
        engine.on_completion(self, id, Some(message.len() as u32));
    }
}

fn small_config(role: Role) -> Config {
    config(role, |config| config.chunk_memory = 64 << 10)
}

fn started(role: Role) -> (Engine<Vec<Slot>>, Recorder) {
    let config = small_config(role);
    let mut engine = Engine::new(&config, vec![Slot::default(); config.slots()]).unwrap();
    let mut channel = Recorder::new(config.arena_len());
    engine.start(&mut channel).unwrap();
    (engine, channel)
}

#[test]
fn an_arena_that_is_one_byte_short_is_refused() {
    let config = small_config(Role::Client);
    let mut engine = Engine::new(&config, vec![Slot::default(); config.slots()]).unwrap();
    let mut channel = Recorder::new(config.arena_len() - 1);
    assert!(engine.start(&mut channel).is_err() && channel.posted.is_empty());
}

#[test]
fn a_second_completion_of_any_request_loses_the_connection() {
    let segment = Segment { length: 8, ..Segment::default() };
    for repeated in 0..4 {
        let (mut engine, mut channel) = started(Role::Server);
        let reads = vec![ReadSegment { position: 40, segment }];
        channel.deliver(
            &mut engine,
            &Wire { writes: vec![vec![segment]], ..Wire::of(&v3_read(1, 8)) },
        );
        assert!(matches!(engine.poll(&mut channel), Some(Event::Call(_))));
        channel.deliver(&mut engine, &Wire { reads, ..Wire::of(&null(2)) });
        engine.reply(&mut channel, &v3_read_reply(1, &[7; 8])).unwrap();
        engine.probe(&mut channel);

        channel.posted.retain(|(_, work)| !matches!(work, Work::Receive(_)));
        let requests = std::mem::take(&mut channel.posted);
        let [(_, Work::Read(..)), (_, Work::Write(..)), (_, Work::Send(..)), _probe] = requests[..]
        else {
            panic!("{requests:?}")
        };
        requests.iter().for_each(|(id, _)| engine.on_completion(&mut channel, *id, Some(0)));
        assert!(!engine.is_lost());
        engine.on_completion(&mut channel, requests[repeated].0, Some(0));
        assert!(engine.is_lost(), "{:?}", requests[repeated]);
    }
}

#[test]
fn a_completion_with_an_unknown_id_loses_the_connection() {
    for id in [0, 6 << 16, u32::MAX] {
        let (mut engine, mut channel) = started(Role::Client);
        engine.on_completion(&mut channel, id, Some(0));
        assert!(engine.is_lost(), "{id:#x}");
    }
}

#[test]
fn a_call_whose_chunk_cannot_be_exposed_is_refused_or_waits_for_a_key_and_leaves_none() {
    // A Long Call that also offers a Reply chunk, so it needs two keys.
    let call = nfs_call(1, 4, 1, &[&words(&[0, 0, 1, 18]), &[0; 2000]]);
    for key_limit in [0, 1] {
        let (mut engine, mut channel) = started(Role::Client);
        channel.key_limit = key_limit;
        assert_eq!(engine.call(&mut channel, &call), Err(SendError::NoKey));
        assert!(!engine.is_lost() && channel.keys.is_empty());
        assert_eq!(engine.poll(&mut channel), None);
    }

    let (mut engine, mut channel) = started(Role::Client);
    engine.call(&mut channel, &null(9)).unwrap();
    channel.deliver(&mut engine, &Wire::of(&success(9, &[])));
    assert!(engine.poll(&mut channel).is_some());
    engine.call(&mut channel, &v3_read(2, 5000)).unwrap();
    engine.call(&mut channel, &v3_read(3, 5000)).unwrap();
    assert_eq!(engine.call(&mut channel, &v3_read(4, 5000)), Err(SendError::Busy));
    assert_eq!(engine.waiting_for(), Some(Wait::Key));
    channel.deliver(&mut engine, &Wire::of(&success(2, &[&words(&[5, 0])])));
    assert!(engine.poll(&mut channel).is_some());
    engine.call(&mut channel, &v3_read(4, 5000)).unwrap();
}

#[test]
fn an_arena_that_cannot_be_borrowed_loses_the_connection_and_fails_each_call_once() {
    let (mut engine, mut channel) = started(Role::Client);
    engine.call(&mut channel, &null(1)).unwrap();
    channel.deliver(&mut engine, &Wire::of(&success(1, &[])));
    channel.arena.clear();
    assert_eq!(engine.poll(&mut channel), Some(Event::Failed(1, CallFailure::ConnectionLost)));
    assert_eq!(engine.poll(&mut channel), None);

    let (mut engine, mut channel) = started(Role::Server);
    let writes = vec![vec![Segment { length: 8, ..Segment::default() }]];
    channel.deliver(&mut engine, &Wire { writes, ..Wire::of(&v3_read(1, 8)) });
    assert!(matches!(engine.poll(&mut channel), Some(Event::Call(_))));
    // Only the outbound pool goes, which the reply's WRITE data needs.
    channel.arena.truncate(channel.arena.len() - (64 << 10));
    let sent = engine.reply(&mut channel, &v3_read_reply(1, &[7; 8]));
    assert!(sent == Err(SendError::ConnectionLost) && engine.is_lost());
}

#[test]
fn the_checked_channel_refuses_exactly_the_borrows_of_memory_that_the_device_has() {
    let (held, none, remote) = (Span { offset: 8, len: 8 }, Span::default(), Remote::default());
    let (inside, beside) = (Span { offset: 15, len: 4 }, Span { offset: 16, len: 4 });
    // `None` is an exposure. The flag says whether the span may still be read.
    for (work, readable) in [
        (Some(Work::Receive(held)), false),
        (Some(Work::Read(held, remote)), false),
        (Some(Work::Send(held, None)), true),
        (Some(Work::Write(held, remote)), true),
        (None, false),
    ] {
        let mut spans = DeviceSpans::default();
        let mut channel = CheckedChannel { inner: Recorder::new(32), spans: &mut spans };
        let allows = |channel: &mut CheckedChannel<'_, Recorder>, span| {
            [(span, none), (none, span)].map(|(read, write)| {
                catch_unwind(AssertUnwindSafe(|| channel.borrow_spans(read, write).is_some()))
                    .is_ok()
            })
        };
        match work {
            Some(work) => channel.post(1, work).unwrap(),
            None => assert!(channel.expose(held, Access::REMOTE_READ).is_ok()),
        }
        assert_eq!(allows(&mut channel, inside), [readable, false], "{work:?}");
        assert_eq!(allows(&mut channel, beside), [true, true], "{work:?}");
        match work {
            Some(_) => channel.spans.on_completion(1),
            None => channel.conceal(Key(held.offset)),
        }
        assert_eq!(allows(&mut channel, inside), [true, true], "{work:?}");
    }
}
