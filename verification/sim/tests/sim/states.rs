//! The state table, and what a queue pair does in each state.

use crate::support::*;
use nfsrdma_core::qp::{
    AttributeMask, Attributes, QpEvent, State, State::*, WaitingFor, check_transition,
};
use nfsrdma_core::wire::{Kind, Service, Service::*};
use nfsrdma_core::{DropReason, Error, Operation, Status, WorkKind};
use nfsrdma_sim::{End, Network};

/// The table as `ibv_modify_qp` documents it: required, then optional. `*` is for RC only.
const CONNECTED: [(State, State, &str, &str); 9] = [
    (Reset, Init, "PKEY_INDEX PORT ACCESS_FLAGS", ""),
    (Init, Init, "", "PKEY_INDEX PORT ACCESS_FLAGS"),
    (
        Init,
        Rtr,
        "AV PATH_MTU DEST_QPN RQ_PSN *MAX_DEST_RD_ATOMIC *MIN_RNR_TIMER",
        "ALT_PATH ACCESS_FLAGS PKEY_INDEX",
    ),
    (Rtr, Rts, "SQ_PSN *TIMEOUT *RETRY_CNT *RNR_RETRY *MAX_QP_RD_ATOMIC", RUNNING),
    (Rts, Rts, "", RUNNING),
    (Sqd, Rts, "", RUNNING),
    (Rts, Sqd, "", "EN_SQD_ASYNC_NOTIFY"),
    (
        Sqd,
        Sqd,
        "",
        "AV ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE *PORT *TIMEOUT *RETRY_CNT *RNR_RETRY \
                    *MAX_QP_RD_ATOMIC *MAX_DEST_RD_ATOMIC *MIN_RNR_TIMER",
    ),
    (Sqe, Rts, "", "+CUR_STATE +ACCESS_FLAGS"),
];
const RUNNING: &str = "CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE *MIN_RNR_TIMER";
const DATAGRAM: [(State, State, &str, &str); 9] = [
    (Reset, Init, "PKEY_INDEX PORT QKEY", ""),
    (Init, Init, "", "PKEY_INDEX PORT QKEY"),
    (Init, Rtr, "", "PKEY_INDEX QKEY"),
    (Rtr, Rts, "SQ_PSN", "CUR_STATE QKEY"),
    (Rts, Rts, "", "CUR_STATE QKEY"),
    (Sqd, Rts, "", "CUR_STATE QKEY"),
    (Rts, Sqd, "", "EN_SQD_ASYNC_NOTIFY"),
    (Sqd, Sqd, "", "PKEY_INDEX QKEY"),
    (Sqe, Rts, "", "CUR_STATE QKEY"),
];

fn expected(service: Service, from: State, to: State) -> Option<(AttributeMask, AttributeMask)> {
    // `+` is for UC only.
    let mask = |names: &str| -> AttributeMask {
        let applies = |name: &&str| !name.starts_with(if service == Rc { '+' } else { '*' });
        names
            .split_whitespace()
            .filter(applies)
            .map(|name| AttributeMask::from_name(name.trim_start_matches(['*', '+'])).unwrap())
            .collect()
    };
    let always = (to == Reset || to == State::Error && from != Reset).then_some((from, to, "", ""));
    let mut rows = if service == Ud { DATAGRAM } else { CONNECTED }.into_iter().chain(always);
    rows.find(|row| (row.0, row.1) == (from, to))
        .map(|(_, _, required, optional)| (mask(required), mask(optional)))
}

#[test]
fn the_whole_matrix_of_types_transitions_and_attributes_is_as_specified() {
    let mut transitions = 0;
    for (service, from, to) in [Rc, Uc, Ud]
        .into_iter()
        .flat_map(|s| State::ALL.into_iter().flat_map(move |f| State::ALL.map(|t| (s, f, t))))
    {
        let check = |mask| check_transition(service, from, to, mask);
        let Some((required, optional)) = expected(service, from, to) else {
            assert_eq!(check(AttributeMask::STATE), Err(Error::Transition { from, to }));
            continue;
        };
        assert_eq!(
            (check(required), check(required | optional | AttributeMask::STATE)),
            (Ok(()), Ok(()))
        );
        for bit in (1..32).map(|bit| AttributeMask::from_bits_retain(1 << bit)) {
            let wanted = match (required.contains(bit), optional.contains(bit)) {
                (true, _) => Err(Error::MissingAttributes(bit)),
                (_, true) => Ok(()),
                _ => Err(Error::UnexpectedAttributes(bit)),
            };
            assert_eq!(check(required ^ bit), wanted, "{service:?} from {from} to {to}");
        }
        transitions += 1;
    }
    assert_eq!(transitions, 3 * (9 + 7 + 6));
}

fn go(net: &mut Network, end: End, state: State) {
    net.device(end).modify_qp(end.qp, &Attributes::to(state)).unwrap();
}

/// A UC or RC end in `state`, and its peer in RTS.
fn in_state(state: State) -> (Network, End, End) {
    let settings = settings(|s| s.service = if state == Sqe { Uc } else { Rc });
    let (mut net, a, b) = Network::pair(1, &settings);
    let [rtr, _] = net.steps_to_rts(a, b, &settings);
    match state {
        Reset | Init | Rtr => go(&mut net, a, Reset),
        Sqe => net.post(a, 0, Operation::Send, &[a.sge(usize::MAX, 1)]),
        _ => go(&mut net, a, state),
    }
    if matches!(state, Init | Rtr) {
        net.initialise(a, &settings);
    }
    if state == Rtr {
        net.device(a).modify_qp(a.qp, &rtr).unwrap();
    }
    net.run();
    net.completions(a);
    assert_eq!(net.info(a).state, state);
    (net, a, b)
}

#[test]
fn each_state_treats_receives_sends_and_packets_as_specified() {
    use Status::{Flushed, Success};
    // Whether a post is taken, and how it then completes.
    let (refused, queued) = (None, Some(None));
    for (state, receive, send, served) in [
        (Reset, refused, refused, false),
        (Init, queued, refused, false),
        (Rtr, Some(Some(Success)), refused, true),
        (Rts, Some(Some(Success)), Some(Some(Success)), true),
        (Sqd, Some(Some(Success)), queued, true),
        (Sqe, Some(Some(Success)), Some(Some(Flushed)), true),
        (State::Error, Some(Some(Flushed)), Some(Some(Flushed)), false),
    ] {
        let (mut net, a, b) = in_state(state);
        let write = nfsrdma_core::SendRequest::new(2, Operation::Write(b.remote(0)), &[]);
        let posts =
            [net.device(a).post_receive(a.qp, 1, &[]), net.device(a).post_send(a.qp, &write)];
        assert!(posts.iter().all(|post| post.is_ok() || *post == Err(Error::QpState(state))));
        net.post(b, 3, Operation::Send, &[]);
        net.run();
        let done = outcomes(&mut net, a);
        let status = |id: u64| {
            posts[id as usize - 1]
                .ok()
                .map(|()| done.iter().find(|done| done.0 == id).map(|done| done.2))
        };
        assert_eq!((status(1), status(2)), (receive, send), "{state}");
        assert_eq!(
            net.device(a).counters().dropped(DropReason::WrongState) == 0,
            served,
            "{state}"
        );
        assert_eq!(
            qp_events(&mut net, a),
            Vec::from_iter((state == Rtr).then_some(QpEvent::Established))
        );
    }
}

#[test]
fn a_device_follows_the_table_and_a_refused_change_changes_nothing() {
    for (from, to) in State::ALL.into_iter().flat_map(|from| State::ALL.map(|to| (from, to))) {
        let (mut net, a, _) = in_state(from);
        let (before, service) = (net.info(a).attributes, if from == Sqe { Uc } else { Rc });
        let allowed = expected(service, from, to).is_some_and(|(required, _)| required.is_empty());
        assert_eq!(
            net.device(a).modify_qp(a.qp, &Attributes::to(to)).is_ok(),
            allowed,
            "from {from} to {to}"
        );
        assert!(if allowed { net.info(a).state == to } else { net.info(a).attributes == before });
    }
    let (mut net, a, b) = in_state(Rtr);
    let [_, mut rts] = net.steps_to_rts(a, b, &Default::default());
    (rts.retry_count, rts.rnr_retry) = (Some(8), None);
    assert_eq!(
        net.device(a).modify_qp(a.qp, &rts).unwrap_err().to_string(),
        "the transition also needs RNR_RETRY"
    );
    rts.rnr_retry = Some(7);
    assert_eq!(
        net.device(a).modify_qp(a.qp, &rts).unwrap_err().to_string(),
        "invalid retry_count: at most 7"
    );
}

#[test]
fn sqd_finishes_what_has_started_reports_it_and_holds_the_rest() {
    let (mut net, a, b) = pair(|_| {});
    drop_first(&mut net, 1, |header| header.psn.value() == 300);
    (1..3).for_each(|id| net.post(a, id, Operation::Write(b.remote(0)), &[a.sge(0, 1 << 20)]));
    net.transmit();
    let mut drain = Attributes::to(Sqd);
    drain.notify_drained = Some(true);
    net.device(a).modify_qp(a.qp, &drain).unwrap();
    assert!(net.info(a).draining && qp_events(&mut net, a).is_empty());
    assert!(net.device(a).modify_qp(a.qp, &Attributes::to(Sqd)).is_err());
    net.run();
    assert_eq!((qp_events(&mut net, a), net.info(a).draining), (vec![QpEvent::Drained], false));
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, Status::Success)]);
    assert_eq!(
        (psns(&net, Kind::Write, 100).into_iter().max(), net.waiting_for(a).unwrap().reason),
        (Some(1023), WaitingFor::Resume)
    );
    go(&mut net, a, Rts);
    net.run();
    assert_eq!(outcomes(&mut net, a), [(2, WorkKind::Write, Status::Success)]);
}

#[test]
fn reset_discards_work_silently_and_the_queue_pair_can_be_used_again() {
    let (mut net, a, b) = pair(|_| {});
    for round in 0..100 {
        net.post_receive(a, 1, &[]);
        (0..40).for_each(|id| net.post(a, id, Operation::Read(b.remote(0)), &[a.sge(0, 5000)]));
        net.step();
        let settings = settings(|s| s.psn = 10_000 * (round + 1));
        [a, b].into_iter().for_each(|end| go(&mut net, end, Reset));
        assert_eq!(
            (net.completions(a), net.waiting_for(a), net.device(a).deadline()),
            (vec![], None, None)
        );
        [a, b].into_iter().for_each(|end| net.initialise(end, &settings));
        net.join(a, b, &settings);
        net.post(a, 9, fetch_add(b.remote(0), 1), &[a.sge(0, 8)]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(9, WorkKind::FetchAdd, Status::Success)]);
    }
    assert_eq!(word(&mut net, b, 0), 100);
}

#[test]
fn every_attribute_reads_back_as_it_was_set() {
    let (net, a, b) = pair(|s| s.access = nfsrdma_core::Access::REMOTE_READ);
    let [mut set, rts] = net.steps_to_rts(a, b, &Default::default());
    (set.state, set.current_state, set.send_psn) = (rts.state, rts.state, rts.send_psn);
    (set.timeout, set.retry_count, set.rnr_retry) = (rts.timeout, rts.retry_count, rts.rnr_retry);
    (set.max_rd_atomic, set.access) = (rts.max_rd_atomic, Some(nfsrdma_core::Access::REMOTE_READ));
    (set.pkey_index, set.port, set.qkey) = (Some(0), Some(1), Some(0));
    assert_eq!(net.info(a).attributes, set);
}

#[test]
fn states_and_masks_have_the_names_that_verbs_gives_them() {
    let names = State::ALL.map(|state| state.to_string()).join(" ");
    assert_eq!(names, "RESET INIT RTR RTS SQD SQE ERR");
    assert_eq!((AttributeMask::AV | AttributeMask::SQ_PSN).to_string(), "AV | SQ_PSN");
}

#[test]
fn only_sqd_drains_and_until_it_has_it_waits_for_the_peer() {
    let (mut net, a, b) = pair(|_| {});
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.transmit();
    go(&mut net, a, Rts);
    assert!(!net.info(a).draining);
    go(&mut net, a, Sqd);
    net.post(a, 2, Operation::Write(b.remote(0)), &[]);
    assert!(matches!(net.waiting_for(a).unwrap().reason, WaitingFor::Ack(_)));
}

#[test]
fn the_mask_has_a_bit_for_the_state_the_current_state_and_the_drain_notice() {
    let mut attributes = Attributes::to(Sqd);
    attributes.current_state = Some(Rts);
    attributes.notify_drained = Some(true);
    let expected =
        AttributeMask::STATE | AttributeMask::CUR_STATE | AttributeMask::EN_SQD_ASYNC_NOTIFY;
    assert_eq!(attributes.mask(), expected);
}
