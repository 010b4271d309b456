//! Each request, against a server that behaves.

use crate::rig::*;
use nfsrdma_files::*;
use nfsrdma_model_server::{Node, ROOT};
use std::time::Duration;

fn pattern(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(..)).collect()
}

#[test]
fn data_of_any_length_is_stable_when_its_write_completes_and_is_read_back() {
    let mut rig = Rig::new();
    for len in [0, 1, 3, 4, 1021, 1024, 16_384, 16_385, 100_001] {
        let (name, data) = (len.to_string(), pattern(len));
        let file = &rig.create(&name);
        rig.memory()[1..][..len].copy_from_slice(&data);
        let written = rig.run(Request::Write { file, offset: 0, data: buffer(1, len) }).unwrap();
        assert_eq!(written.len as usize, len);
        assert!(rig.server.find(&name).unwrap().stable == data);
        rig.memory().fill(0xEE);
        let read = rig.run(Request::Read { file, offset: 0, buffer: buffer(3, len + 2) }).unwrap();
        assert_eq!((read.len as usize, read.at_end), (len, true));
        assert!(rig.memory()[..len + 9] == [&[0xEE; 3], &data[..], &[0xEE; 6]].concat());
        rig.assert_nothing_is_exposed();
    }
}

#[test]
fn a_lone_write_needs_no_commit_and_several_share_one() {
    let mut rig = Rig::new();
    let file = &rig.create("f");
    rig.run(Request::Write { file, offset: 0, data: buffer(0, 100) }).unwrap();
    assert_eq!(rig.server.count(COMMIT), 0);
    (0..3).for_each(|nth| rig.submit(Request::Write { file, offset: nth * 9, data: buffer(0, 9) }));
    assert!((0..3).all(|_| rig.wait().is_ok()));
    assert_eq!(rig.server.count(COMMIT), 1);
    rig.run(Request::Commit { file }).unwrap();
    assert_eq!(rig.server.count(COMMIT), 2);
}

#[test]
fn calls_are_pipelined_up_to_the_credits_and_the_slots() {
    for (slots, expected) in [(None, 4), (Some(2), 2), (Some(1), 1)] {
        let mut rig = Rig::new();
        rig.server.faults.slots = slots;
        let file = &rig.create("f");
        (0..8)
            .for_each(|nth| rig.submit(Request::Read { file, offset: 0, buffer: buffer(nth, 1) }));
        assert_eq!(rig.try_submit(0, Request::Commit { file }), Err(SubmitError::Busy));
        assert!((0..8).all(|_| rig.wait().is_ok()));
        assert_eq!(rig.deepest, expected);
    }
}

#[test]
fn no_request_is_starved_by_later_ones() {
    let mut rig = Rig::with(1, (4, 1), |_| {});
    let file = &rig.create("f");
    let read = Request::Read { file, offset: 0, buffer: buffer(0, 1) };
    (0..4).for_each(|id| rig.try_submit(id, read).unwrap());
    let mut counts = [0; 4];
    rig.run_until(|rig| {
        if let Some(done) = rig.client.poll() {
            counts[done.id as usize] += 1;
            rig.try_submit(done.id, read).unwrap();
        }
        counts.iter().sum::<u32>() == 40
    });
    assert!(counts.iter().all(|count| *count >= 9), "{counts:?}");
}

#[test]
fn a_path_is_followed_as_people_write_it() {
    let mut rig = Rig::new();
    let directory = rig.server.add(ROOT, "a", Node::directory(ROOT));
    rig.server.add(directory, "b", Node::file(b"12345"));
    rig.server.add(ROOT, "link", Node { kind: 5, ..Node::file(&[]) });
    for path in ["a/b", "/a/b", "//a/./b/", "a/../a/b"] {
        let Attributes { kind, size, mode, modified, .. } = rig.look_up(path).unwrap().attributes;
        assert_eq!((kind, size, mode, modified), (Kind::File, 5, 0o644, 1_700_000_000), "{path}");
    }
    assert_eq!(rig.look_up("").unwrap().attributes.kind, Kind::Directory);
    assert_eq!(rig.look_up("link").unwrap().attributes.kind, Kind::Link);
    for (path, status) in
        [("a/c", Status::NOENT), ("a/b/c", Status::NOTDIR), ("link/c", Status::SYMLINK)]
    {
        assert_eq!(rig.look_up(path), Err(Error::Status(status)));
    }
}

#[test]
fn a_bad_name_or_range_is_refused_at_once() {
    let mut rig = Rig::new();
    for name in ["", ".", "..", "a/b", "a\0", &"x".repeat(256)] {
        assert_eq!(rig.try_submit(0, create(name)), Err(SubmitError::BadName), "{name}");
    }
    let (file, path) = (&Handle::ROOT, &b"a/".repeat(256));
    assert_eq!(rig.try_submit(0, Request::Lookup { from: file, path }), Err(SubmitError::BadName));
    for (offset, buffer) in [(u64::MAX, buffer(0, 1)), (0, buffer(MEMORY, 1))] {
        assert_eq!(
            rig.try_submit(0, Request::Read { file, offset, buffer }),
            Err(SubmitError::BadRange)
        );
    }
    rig.submit(create("one"));
    assert_eq!(rig.try_submit(0, create("two")), Err(SubmitError::Busy));
}

#[test]
fn the_longest_call_fits_inline() {
    let mut rig = Rig::with(1, (1, 1), |config| config.groups = &[7; MAX_GROUPS]);
    rig.server.faults.long_handles = true;
    let (old, new) = ("o".repeat(MAX_NAME), "n".repeat(MAX_NAME));
    rig.create(&old);
    let root = &rig.look_up("/").unwrap().handle;
    assert_eq!(root.as_bytes().len(), Handle::MAX_LEN);
    rig.run(Request::Rename { from: (root, old.as_bytes()), to: (root, new.as_bytes()) }).unwrap();
    assert!(rig.server.find(&new).is_some() && rig.server.find(&old).is_none());
}

#[test]
fn names_are_made_changed_and_removed() {
    let mut rig = Rig::new();
    let (directory, name) = (&Handle::ROOT, b"d".as_slice());
    let made = rig.run(Request::MakeDirectory { directory, name, mode: 0o700 }).unwrap();
    assert_eq!((made.attributes.kind, made.attributes.mode), (Kind::Directory, 0o700));
    let file = &rig.create("f");
    assert_eq!(rig.run(create("f")), Err(Error::Status(Status::EXIST)));
    rig.run(Request::SetAttributes { file, size: Some(9), mode: Some(0o400) }).unwrap();
    let again =
        rig.run(Request::Create { directory, name: b"f", mode: 0, exclusive: false }).unwrap();
    assert_eq!((&again.handle, again.attributes.size, again.attributes.mode), (file, 9, 0o400));
    rig.run(Request::Rename { from: (directory, b"f"), to: (&made.handle, b"g") }).unwrap();
    assert_eq!(rig.run(Request::Remove { directory, name }), Err(Error::Status(Status::NOTEMPTY)));
    rig.run(Request::Remove { directory: &made.handle, name: b"g" }).unwrap();
    rig.run(Request::Remove { directory, name }).unwrap();
    assert!(rig.server.nodes[ROOT].entries.is_empty());
}

fn list(rig: &mut Rig, room: usize) -> Result<Vec<Vec<u8>>, Error> {
    let (mut names, mut cursor) = (Vec::new(), Cursor::default());
    loop {
        let part =
            rig.run(Request::List { directory: &Handle::ROOT, cursor, buffer: buffer(5, room) })?;
        let entries = Entries::new(&rig.memory()[5..][..part.len as usize]);
        names.extend(entries.map(|entry| entry.name.to_vec()));
        cursor = part.cursor;
        if part.at_end {
            return Ok(names);
        }
    }
}

#[test]
fn a_directory_is_listed_in_parts() {
    let mut rig = Rig::new();
    let names = Vec::from_iter((1..=MAX_NAME).step_by(2).map(|len| vec![b'a'; len]));
    for name in names.iter().map(Vec::as_slice).chain([b".".as_slice(), b".."]) {
        rig.server.add(ROOT, name, Node::file(&[]));
    }
    assert_eq!(list(&mut rig, 512).unwrap(), names);
    assert_eq!(list(&mut rig, 60_000).unwrap(), names);
    assert_eq!(list(&mut rig, 20), Err(Error::Status(Status::TOOSMALL)));
}

#[test]
fn a_name_that_would_lead_elsewhere_fails_the_listing() {
    for name in ["../up", "/etc/passwd", "a\0b", ""] {
        let mut rig = Rig::new();
        rig.server.add(ROOT, name, Node::file(&[]));
        assert_eq!(list(&mut rig, 512), Err(Error::BadReply), "{name}");
    }
}

#[test]
fn an_idle_client_renews_its_lease_and_a_closed_one_leaves_nothing() {
    let mut rig = Rig::new();
    rig.run_for(Duration::from_secs(100));
    assert_eq!(rig.connections, 0);
    rig.server.lease = 30;
    rig.create("f");
    rig.server.log.clear();
    rig.run_for(Duration::from_secs(105));
    assert_eq!(rig.server.log, [53; 10]);
    rig.client.close();
    assert_eq!(rig.try_submit(0, create("g")), Err(SubmitError::Closed));
    rig.run_until(|rig| rig.client.client().is_closed());
    assert_eq!((rig.server.clients(), rig.client.deadline()), (0, None));
    rig.run_for(Duration::from_secs(30));
    let node = &mut rig.net[rig.near];
    rig.client.destroy(&mut node.device, &mut node.memory[..]);
    assert_eq!(node.device.usage(), Default::default());
}
