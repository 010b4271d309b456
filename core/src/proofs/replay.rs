//! The record from which a repeated atomic is answered without running it again.

use super::{Inline, any_psn, any_remote, slots};
use crate::qp::responder::replay::{Replay, Response};

/// Sends the next response, as the responder's transmit side does.
fn answer(replay: &mut Replay<Inline<2>>) -> Option<Response> {
    let slot = replay.next_pending()?;
    slot.answered = true;
    slot.pending.take()
}

#[kani::proof]
#[kani::unwind(4)]
fn atomic_replay() {
    let mut replay = Replay::<Inline<2>>::new(slots());
    replay.depth = 2;
    let first = any_psn();
    let atomic = |nth| Some(Response::Atomic { psn: first.plus(nth), original: kani::any() });
    let (a, b, c) = (atomic(0), atomic(1), atomic(2));

    assert!(replay.make_room());
    replay.push(a.unwrap(), 1);
    assert!(replay.make_room());
    replay.push(b.unwrap(), 1);
    // A result that has never been sent is never forgotten, and one that has been gives way.
    assert!(!replay.make_room());
    assert!(answer(&mut replay) == a);
    assert!(replay.make_room());
    replay.push(c.unwrap(), 1);
    assert!(answer(&mut replay) == b);
    assert!(answer(&mut replay) == c);

    // Any PSN comes again, as an atomic or as a READ.
    let (psn, as_read) = (any_psn(), kani::any::<bool>());
    let read = Response::Read { psn, from: any_remote(), remaining: 8, starts: true };
    let expected = match psn.distance_from(first) {
        1 if !as_read => b,
        2 if !as_read => c,
        _ => None,
    };
    assert!(replay.repeat(psn, 1, as_read.then_some(read)).is_some() == expected.is_some());
    assert!(answer(&mut replay) == expected);
    assert!(answer(&mut replay).is_none());
    kani::cover!(expected == c && psn.value() < first.value());
}
