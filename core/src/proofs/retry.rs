//! The retry and RNR budgets.

use crate::qp::requester::retry::Retry;
use crate::{Instant, RnrTimer};

fn any_budgets() -> Retry {
    let mut retry = Retry::default();
    retry.retry_count = kani::any_where(|count| *count <= 7);
    retry.rnr_retry = kani::any_where(|count| *count <= 7);
    retry
}

/// The tries that are made if each one ends in `retry`.
fn tries(mut retry: impl FnMut() -> bool) -> u8 {
    let mut tries = 1;
    while retry() {
        tries += 1;
    }
    tries
}

#[kani::proof]
#[kani::unwind(10)]
fn retry_budget() {
    let mut retry = any_budgets();
    let expected = retry.retry_count + 1;
    assert!(tries(|| retry.spend()) == expected);
    retry.reload();
    assert!(tries(|| retry.spend()) == expected);
    kani::cover!(expected == 8);
}

#[kani::proof]
#[kani::unwind(10)]
fn rnr_budget() {
    let mut retry = any_budgets();
    kani::assume(retry.rnr_retry != 7);
    let expected = retry.rnr_retry + 1;
    let (now, wait) = (Instant::from_nanos(kani::any()), RnrTimer::from_bits(kani::any()));
    assert!(tries(|| retry.spend_rnr(now, wait)) == expected);
    assert!(retry.in_rnr_wait() && retry.deadline() > Some(now));
    retry.reload();
    assert!(!retry.in_rnr_wait() && retry.deadline().is_none());
    assert!(tries(|| retry.spend_rnr(now, wait)) == expected);
    kani::cover!(expected == 7);
}

#[kani::proof]
#[kani::unwind(302)]
fn rnr_unlimited() {
    let mut retry = any_budgets();
    assert!(retry.rnr_retries_left().is_none() == (retry.rnr_retry == 7));
    retry.rnr_retry = 7;
    for _ in 0..300 {
        assert!(retry.spend_rnr(Instant::ZERO, RnrTimer::default()));
    }
    // The count has stopped, so every later NAK is like the last one.
    assert!(retry.rnr_naks() == u8::MAX);
    kani::cover!(retry.retry_count == 0);
}

/// A timeout, an RNR NAK or progress. Takes and gives the timeouts and NAKs that still count.
// Inlined, its branches become nested loops, which are slow to unwind.
#[inline(never)]
fn any_event(retry: &mut Retry, (timeouts, naks): (u8, u8)) -> (u8, u8) {
    match kani::any::<u8>() {
        0 => {
            assert!(retry.spend() == (timeouts < retry.retry_count));
            (timeouts + 1, naks)
        }
        1 => {
            let allowed = retry.spend_rnr(Instant::ZERO, RnrTimer::default());
            assert!(allowed == (retry.rnr_retry == 7 || naks < retry.rnr_retry));
            (0, naks + 1)
        }
        _ => {
            retry.reload();
            (0, 0)
        }
    }
}

#[kani::proof]
#[kani::unwind(18)]
fn retry_interleaved() {
    let (mut retry, mut counts) = (any_budgets(), (0, 0));
    for _ in 0..16 {
        counts = any_event(&mut retry, counts);
        assert!(retry.peer_lacks_receive() == matches!(counts, (0, 1..)));
    }
    kani::cover!(counts == (8, 8));
}
