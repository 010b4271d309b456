//! The NFS binding.

use super::*;
use nfsrdma_core::rpc::message::Procedure;
use nfsrdma_core::rpc::{Binding, Plan};

fn procedure(version: u32, number: u32) -> Procedure {
    Procedure { program: Nfs::PROGRAM, version, number }
}

#[test]
fn symlink_targets_may_travel_in_a_read_chunk() {
    let attributes = words(&[1, 0o777, 0, 0, 1, 0, 9, 2, 5, 6, 1]);
    let v3 = [opaque(b"dir"), opaque(b"name"), attributes].concat();
    assert_eq!(
        Nfs.plan(procedure(3, 10), &[&v3[..], &opaque(b"target")].concat()).argument,
        Some(v3.len())
    );
    let v4 = [words(&[0, 0, 2, 22]), opaque(b"dir"), words(&[6, 5])].concat();
    let plan = Nfs.plan(
        procedure(4, 1),
        &[&v4[..], &opaque(b"target"), &opaque(b"name"), &words(&[0, 0])].concat(),
    );
    assert!(plan.argument == Some(v4.len()) && plan.max_results < 200);
}

#[test]
fn a_reply_of_unknown_size_gets_the_largest_reply_chunk() {
    let acl = words(&[0, 0, 1, 9, 1, 1 << 12]);
    for arguments in [&acl[..], &words(&[0, 0, 1, 76]), &acl[..20], &[]] {
        assert_eq!(Nfs.plan(procedure(4, 1), arguments), Plan::UNKNOWN);
    }
    assert_eq!(Nfs.plan(Procedure { program: 100_005, version: 3, number: 1 }, &[]), Plan::UNKNOWN);
}

#[test]
fn only_getacl_needs_a_reply_chunk_and_it_holds_two_full_acls() {
    let most =
        |number| Nfs.plan(Procedure { program: 100_227, version: 3, number }, &[]).max_results;
    assert!((96 + 2 * (8 + 1024 * 12)..32 << 10).contains(&most(1)));
    assert!((96..1024).contains(&most(2)));
}

#[test]
fn results_pair_with_write_chunks_in_order_even_when_the_compound_fails_later() {
    let open =
        [&words(&[18, 0])[..], &[1; 40], &words(&[0, 1]), &[2; 32], &opaque(b"who")].concat();
    let (link, first, second) = (pattern(1, 9), pattern(2, 2001), pattern(3, 7));
    let read = |data: &[u8]| [words(&[25, 0, 0]), opaque(data)].concat();
    let results =
        [words(&[13]), opaque(b"tag"), words(&[5]), open, words(&[27, 0]), opaque(&link)].concat();
    let reply = success(7, &[&results, &read(&first), &read(&second), &words(&[9, 13])]);

    let mut rig = RawPeer::new(Role::Server, |_| {});
    let writes = vec![
        vec![],
        vec![rig.segment(0, 4000)],
        vec![rig.segment(5000, 99)],
        vec![rig.segment(6000, 99)],
    ];
    rig.send(&Wire { writes, ..Wire::of(&v4_read(7, 1)) }.encode());
    let answer = Wire::decode(&rig.answer(&reply));
    let placed: Vec<Vec<_>> =
        answer.writes.iter().map(|chunk| chunk.iter().map(|s| s.length).collect()).collect();
    assert_eq!(placed, [vec![], vec![2001], vec![7], vec![0]]);
    assert_eq!(
        answer.inline,
        success(7, &[&results, &words(&[25, 0, 0, 2001, 25, 0, 0, 7, 9, 13])])
    );
    let memory = rig.net.memory(rig.peer);
    assert_eq!((&memory[..2001], &memory[5000..5007]), (&first[..], &second[..]));
}

#[test]
fn a_failed_or_empty_read_returns_its_chunk_unused() {
    let mut both = ClientServer::new(|_| {});
    for reply in [
        success(7, &[&words(&[70, 0])]),
        v3_read_reply(7, &[]),
        words(&[7, 1, 0, 0, 0, 5]),
        words(&[7, 1, 1, 1, 5]),
    ] {
        both.exchange(&v3_read(7, 1 << 20), &reply);
    }
    assert_eq!(both.server.engine.counters().write_chunks, 0);
}
