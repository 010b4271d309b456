//! One fault at a chosen moment.

use crate::rig::*;
use nfsrdma_core::cm::{End, RejectReason};
use nfsrdma_files::*;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const OPEN: u32 = 18;

/// Has the server run a request, and lose the reply.
fn lose_reply(rig: &mut Rig, request: Request<'_>) {
    rig.calls = Calls::RunSilently;
    rig.submit(request);
    rig.run_for(SECOND);
    rig.calls = Calls::Answered;
}

#[test]
fn a_create_whose_reply_is_lost_is_answered_from_the_cache() {
    let mut rig = Rig::new();
    rig.look_up("").unwrap();
    lose_reply(&mut rig, create("f"));
    rig.disconnect();
    assert_eq!(rig.wait().unwrap().attributes.kind, Kind::File);
    assert_eq!(
        (rig.server.count(OPEN), rig.server.replays, rig.server.count(EXCHANGE_ID)),
        (1, 1, 1)
    );
}

#[test]
fn a_call_that_is_never_answered_is_retransmitted_on_a_new_connection() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    let start = rig.net.now();
    lose_reply(&mut rig, Request::Write { file, offset: 0, data: buffer(0, 10) });
    assert_eq!(rig.client.client().waiting_for(), Some(Wait::Reply));
    rig.wait().unwrap();
    assert_eq!((rig.since(start).as_secs(), rig.connections), (60, 2));
}

#[test]
fn after_a_restart_only_what_is_safe_to_repeat_is_repeated() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    lose_reply(&mut rig, create("g"));
    rig.restart();
    assert_eq!(rig.wait(), Err(Error::MayHaveRun));
    rig.look_up("g").unwrap();
    lose_reply(&mut rig, Request::SetAttributes { file, size: Some(3), mode: None });
    rig.restart();
    rig.wait().unwrap();
}

#[test]
fn a_create_that_meets_an_expired_lease_has_not_run_and_so_is_sent_again() {
    let mut rig = Rig::new();
    rig.look_up("").unwrap();
    rig.server.forget_clients();
    rig.create("f");
    assert_eq!((rig.server.count(OPEN), rig.connections), (1, 1));
}

#[test]
fn unstable_data_that_a_restart_loses_is_written_again() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    rig.memory().fill(9);
    rig.server.faults.failing = vec![(COMMIT, Status::DELAY.0)];
    rig.submit(Request::Write { file, offset: 0, data: buffer(0, 40_000) });
    rig.run_for(SECOND);
    assert_eq!((rig.client.poll(), rig.server.count(WRITE)), (None, 3));
    rig.restart();
    (rig.server.faults.failing, rig.server.in_grace) = (Vec::new(), true);
    rig.run_for(90 * SECOND);
    assert_eq!(rig.client.client().waiting_for(), Some(Wait::Grace));
    rig.server.in_grace = false;
    rig.wait().unwrap();
    assert!(rig.server.find("f").unwrap().stable == [9; 40_000]);
}

#[test]
fn a_restart_between_the_parts_of_a_write_starts_it_again() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    rig.memory().fill(9);
    rig.submit(Request::Write { file, offset: 0, data: buffer(0, 100_000) });
    rig.run_until(|rig| rig.server.count(WRITE) == 2);
    rig.restart();
    rig.wait().unwrap();
    assert!(rig.server.find("f").unwrap().stable == [9; 100_000]);
}

#[test]
fn a_commit_that_fails_fails_its_writes() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    rig.server.faults.failing = vec![(COMMIT, Status::NOSPC.0)];
    let result = rig.run(Request::Write { file, offset: 0, data: buffer(0, 40_000) });
    assert_eq!(result, Err(Error::Status(Status::NOSPC)));
}

#[test]
fn a_server_that_has_no_nfs_4_1_fails_the_request_at_once() {
    let mut rig = Rig::new();
    rig.server.faults.failing = vec![(EXCHANGE_ID, Status::MINOR_VERS_MISMATCH.0)];
    assert_eq!(rig.look_up(""), Err(Error::Status(Status::MINOR_VERS_MISMATCH)));
    assert!(rig.net.now().as_nanos() < 1_000_000);
}

#[test]
fn every_wait_ends_with_the_patience_and_says_what_it_was() {
    type Fault = fn(&mut Rig);
    let faults: [(Fault, Wait); 7] = [
        (|rig| rig.net.faults.partitioned = true, Wait::Connection),
        (|rig| (rig.listen(false), rig.disconnect()).0, Wait::Connection),
        (|rig| rig.calls = Calls::Ignored, Wait::Reply),
        (|rig| rig.server.in_grace = true, Wait::Grace),
        (|rig| rig.server.faults.failing = vec![(53, Status::DELAY.0)], Wait::Delay),
        (|rig| rig.server.faults.failing = vec![(WRITE, Status::DELAY.0)], Wait::Delay),
        (|rig| rig.server.faults.failing = vec![(53, 10052)], Wait::Session),
    ];
    for (fault, expected) in faults {
        let mut rig = Rig::with(1, (2, 2), |config| config.patience = 100 * SECOND);
        let write = Request::Write { file: &rig.create("f"), offset: 0, data: buffer(0, 10) };
        fault(&mut rig);
        let start = rig.net.now();
        assert_eq!(rig.run(write), Err(Error::TimedOut(expected)));
        assert_eq!(rig.since(start), 100 * SECOND);
        rig.assert_nothing_is_exposed();
        assert!(rig.server.count(EXCHANGE_ID) < 120 && rig.connections < 10, "{expected}");

        (rig.net.faults, rig.server.faults) = Default::default();
        (rig.calls, rig.server.in_grace) = (Calls::Answered, false);
        rig.listen(true);
        rig.run(write).unwrap();
    }
}

#[test]
fn a_server_that_has_vanished_is_noticed_by_the_keepalive_and_named() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    lose_reply(&mut rig, Request::Commit { file });
    rig.net.faults.partitioned = true;
    let start = rig.net.now();
    rig.run_until(|rig| rig.client.link_failure().is_some());
    assert!(rig.since(start) < 15 * SECOND, "{:?}", rig.since(start));
    assert_eq!(
        rig.client.link_failure(),
        Some(LinkFailure::Work(nfsrdma_core::Status::RetryExceeded))
    );
    rig.net.faults.partitioned = false;
    rig.listen(false);
    rig.run_for(10 * SECOND);
    let refused = LinkFailure::Ended(End::Rejected(RejectReason::NO_LISTENER));
    assert_eq!(rig.client.link_failure(), Some(refused));
    rig.listen(true);
    rig.wait().unwrap();
    assert_eq!(rig.client.link_failure(), None);
}

#[test]
fn cancelling_gives_the_buffers_back_and_ends_the_session() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    rig.calls = Calls::Ignored;
    rig.submit(Request::Read { file, offset: 0, buffer: buffer(0, 100) });
    rig.submit(create("g"));
    rig.run_for(SECOND);
    let (now, node) = (rig.net.now(), &mut rig.net[rig.near]);
    rig.client.cancel(now, &mut node.device, &mut node.memory[..]);
    rig.assert_nothing_is_exposed();
    assert_eq!([rig.wait(), rig.wait()], [Err(Error::Cancelled), Err(Error::MayHaveRun)]);
    rig.calls = Calls::Answered;
    rig.create("g");
    assert_eq!((rig.server.count(EXCHANGE_ID), rig.server.clients()), (2, 1));
}
