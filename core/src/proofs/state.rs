//! The queue pair state table.

use super::any_of;
use crate::Error;
use crate::qp::{AttributeMask as M, State, State::*, check_transition};
use crate::wire::Service;

fn any_request() -> (Service, State, State, M) {
    let service = any_of(&[Service::Rc, Service::Uc, Service::Ud]);
    (service, any_of(&State::ALL), any_of(&State::ALL), M::from_bits_retain(kani::any()))
}

#[kani::proof]
fn state_transitions() {
    let (service, from, to, mask) = any_request();
    let legal = match to {
        Reset => true,
        Init => matches!(from, Reset | Init),
        Rtr => from == Init,
        Rts => matches!(from, Rtr | Rts | Sqd | Sqe),
        Sqd => matches!(from, Rts | Sqd),
        Sqe => false,
        State::Error => from != Reset,
    };
    let result = check_transition(service, from, to, mask);
    assert!(matches!(result, Err(Error::Transition { .. })) != legal);

    // Every legal transition can be made, by giving what it asks for.
    let required = match check_transition(service, from, to, M::STATE) {
        Err(Error::MissingAttributes(missing)) => missing,
        _ => M::empty(),
    };
    assert!(check_transition(service, from, to, required).is_ok() == legal);
    kani::cover!(result.is_ok() && to == Rtr);
}

#[kani::proof]
fn state_attributes() {
    let (service, from, to, mask) = any_request();
    let check = |mask| check_transition(service, from, to, mask);
    match check(mask) {
        Err(Error::MissingAttributes(missing)) => {
            assert!(!missing.is_empty() && !mask.intersects(missing));
            assert!(!matches!(check(mask | missing), Err(Error::MissingAttributes(_))));
        }
        Err(Error::UnexpectedAttributes(extra)) => {
            assert!(!extra.is_empty() && mask.contains(extra));
            assert!(check(mask.difference(extra)).is_ok());
        }
        _ => {}
    }

    kani::assume(check(mask).is_ok());
    assert!(M::all().difference(M::CAP).contains(mask));
    // The peer and the PSNs must be given once, and cannot be changed under running traffic.
    let exactly_when = |wanted, part| mask & part == if wanted { part } else { M::empty() };
    let peer = M::DEST_QPN | M::RQ_PSN | M::PATH_MTU;
    assert!(exactly_when(to == Rtr && service != Service::Ud, peer));
    assert!(exactly_when((from, to) == (Rtr, Rts), M::SQ_PSN));
    let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let starts_rc = service == Service::Rc && (from, to) == (Rtr, Rts);
    let drained_rc = service == Service::Rc && (from, to) == (Sqd, Sqd);
    assert!(drained_rc || exactly_when(starts_rc, retries));
    assert!(!mask.contains(if service == Service::Ud { M::ACCESS_FLAGS } else { M::QKEY }));
    kani::cover!(starts_rc);
}
