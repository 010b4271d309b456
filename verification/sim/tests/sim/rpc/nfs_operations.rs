//! Every NFSv4 operation, and what a relay looks for in NFS messages.

use super::*;
use nfsrdma_core::rpc::Binding;
use nfsrdma_core::rpc::message::{CallHeader, Procedure};
use nfsrdma_core::rpc::relay::*;

const COMPOUND: Procedure = Procedure { program: Nfs::PROGRAM, version: 4, number: 1 };

/// An operation's number, arguments and successful result, with a row for each arm of their unions.
///
/// A number is that word. `w` is any word, `h` 8 bytes, `t` a time, `s` a stateid or another ID of 16
/// bytes, `c` a change_info4, `o` an opaque or string, `b` a bitmap, and `a` an fattr4.
const OPERATIONS: &[(u32, &str, &str)] = &[
    (3, "w", "w w"),
    (4, "w s", "s"),
    (5, "h w", "h"),
    (6, "2 o a", "c b"),
    (6, "3 w w o a", "c b"),
    (7, "h", ""),
    (8, "s", ""),
    (9, "b", "a"),
    (10, "", "o"),
    (11, "o", "c"),
    (12, "1 0 h h 1 w s w h o", "s"),
    (12, "1 0 h h 0 s w", "s"),
    (13, "1 h h h o", ""),
    (14, "1 w s h h", "s"),
    (15, "o", ""),
    (16, "", ""),
    (17, "a", ""),
    (18, "w 1 0 h o 0 0 o", "s c 0 b 0"),
    (18, "w 1 0 h o 1 0 a 1 1", "s c 0 b 1 s 0 0 0 1 o"),
    (18, "w 1 0 h o 1 1 a 2 s o", "s c 0 b 2 s 0 1 h 0 0 1 o"),
    (18, "w 1 0 h o 1 2 h 3 o", "s c 0 b 3 0"),
    (18, "w 1 0 h o 1 3 h a 4", "s c 0 b 3 1 1"),
    (18, "w 1 0 h o 0 5 s", "s c 0 b 3 2 1"),
    (18, "w 1 0 h o 0 6", "s c 0 b 4 s 0 0 0 1 o"),
    (18, "w 1 0 h o 0 4", "s c 0 b 5 s 0 1 h 0 0 1 o"),
    (19, "0", ""),
    (20, "s w", "s"),
    (21, "s w 1 0", "s"),
    (22, "o", ""),
    (23, "", ""),
    (24, "", ""),
    (26, "h h 512 512 b", "h 1 h o a 1 h o a 0 1"),
    (28, "o", "c"),
    (29, "o o", "c c"),
    (30, "h", ""),
    (31, "", ""),
    (32, "", ""),
    (33, "o", "2 1 6 o 0 1"),
    (34, "s a", "b"),
    (35, "h o w o o w", "h h"),
    (36, "h h", ""),
    (37, "a", ""),
    (39, "h o", ""),
    (40, "w 3 0 1 w o w w 1 w 6 1 o o", ""),
    (41, "s 1 0", "s 1 0"),
    (42, "h o 0 0 0", "h w 0 0 h o o 0"),
    (42, "h o 0 1 b b 1 o o t", "h w 0 1 b b h o o 1 o o t"),
    (42, "h o 0 2 b b 1 o 1 o w w 0", "h w 0 2 b b w w w w 1 o h o o 0"),
    (43, "h w 0 h h h 1 w h h h 0 w 1 0", "s w 0 h h h 0 h h h 1 w"),
    (44, "s", ""),
    (45, "s", ""),
    (46, "0 b t t b b", "0 h s b b b"),
    (46, "0 b t t b b", "1 0"),
    (47, "s 99 512 b", "99 o b"),
    (48, "99 9 h h", "h h 2 s s 1"),
    (49, "h h 0 s 1 h 1 t 99 o", "1 h"),
    (49, "h h 0 s 0 0 99 o", "0"),
    (50, "0 99 1 h h h s 512", "0 s 2 h h 1 99 o h h 1 99 o"),
    (51, "0 99 1 1 h h s o", "1 s"),
    (51, "0 99 1 3", "0"),
    (52, "0", "1 6 o 0 1"),
    (53, "s w w w 0", "s w w w w 0"),
    (54, "o o", "o"),
    (55, "2 s s", "2 0 0"),
    (56, "0 4", "0"),
    (56, "0 1 1", "1 s 0 0 0 1 o"),
    (57, "h", ""),
    (58, "0", ""),
    (59, "s h h", ""),
    (60, "s s h h h 0 1 3 1 o 2 o 3 o o", "1 s h 0 h 0 1"),
    (61, "s 1 o", "t s 1 3 o o"),
    (62, "s h h", ""),
    (63, "s h h b", "b"),
    (64, "h h s 2 s 5 25 s 5 25", ""),
    (65, "h h s h h h h s 99 o", ""),
    (66, "s", ""),
    (67, "s", "h 1 0"),
    (68, "s h 512", "1 2 0 h o 1 h h"),
    (69, "s h 0", "0 h"),
    (70, "s 0 h h h h w h o", "0 h 0 h"),
    (71, "s s h h h", ""),
    (72, "o", "o"),
    (73, "0 o o", "c"),
    (74, "h 512", "h 2 o o 1"),
    (75, "o", "c"),
];

fn encode(fields: &str) -> Vec<u8> {
    let field = |field: &str| match field {
        "w" => vec![0x55; 4],
        "h" => vec![0x55; 8],
        "t" => words(&[0, 9, 9]),
        "s" => vec![0x55; 16],
        "c" => encode("1 h h"),
        "o" => opaque(b"fifth"),
        "b" => words(&[2, 1 << 4, 0]),
        "a" => encode("b 8 h"),
        number => words(&[number.parse().unwrap()]),
    };
    fields.split_whitespace().flat_map(field).collect()
}

#[test]
fn the_table_has_every_operation_but_read_readlink_and_write() {
    let missing = (3..=75).filter(|number| OPERATIONS.iter().all(|row| row.0 != *number));
    assert_eq!(missing.collect::<Vec<_>>(), [25, 27, 38]);
}

#[test]
fn data_is_found_behind_every_operation() {
    for (number, arguments, result) in OPERATIONS {
        let call = encode(&format!("0 2 2 {number} {arguments} 38 s h 0"));
        let plan = Nfs.plan(COMPOUND, &[&call[..], &opaque(b"data")].concat());
        assert_eq!(plan.argument, Some(call.len()), "{number}: {arguments}");
        let reply = encode(&format!("0 0 2 {number} 0 {result} 25 0 1"));
        let found = Nfs.result(COMPOUND, &[&reply[..], &words(&[4])].concat(), 0);
        assert_eq!(found, Some(reply.len()), "{number}: {result}");
    }
}

#[test]
fn every_reply_but_getxattrs_has_a_bound_that_lets_32_be_in_flight() {
    let each = Config::new(Role::Client, &Nfs).chunk_memory / 32;
    for (number, arguments, result) in OPERATIONS {
        let most = Nfs.plan(COMPOUND, &encode(&format!("0 2 1 {number} {arguments}"))).max_results;
        let reply = encode(&format!("0 0 1 {number} 0 {result}"));
        assert!(reply.len() <= most as usize && (most < each / 2) == (*number != 72), "{number}");
    }
}

#[test]
fn a_cut_compound_has_no_bound_and_no_result() {
    for (number, arguments, result) in OPERATIONS {
        let call = encode(&format!("0 2 1 {number} {arguments}"));
        let reply = encode(&format!("0 0 2 {number} 0 {result} 25 0 1"));
        assert!(
            (0..call.len()).all(|len| Nfs.plan(COMPOUND, &call[..len]).max_results == u32::MAX)
        );
        assert!((0..reply.len()).all(|len| Nfs.result(COMPOUND, &reply[..len], 0).is_none()));
    }
}

fn lowered(version: u32, number: u32, results: &str) -> Vec<u8> {
    let reply = success(7, &[&encode(results)]);
    let mut changed = reply.clone();
    let limits = TransferLimits { data: 1000, message: 2000 };
    lower_transfer_sizes(
        Procedure { version, number, ..COMPOUND },
        &reply,
        limits,
        &mut |at, word| {
            changed[at..at + 4].copy_from_slice(&word.to_be_bytes());
        },
    );
    changed.split_off(24)
}

#[test]
fn advertised_sizes_are_lowered_and_nothing_else_is() {
    let attributes = "w ".repeat(21);
    // Attributes 0 to 31, of which 12 is the ACL and 24 is fs_locations.
    let all = "0 0 2 10 0 o 9 0 1 4294967295 0 b w w h h w w w s w w w 1 w w w o w w w w w w o h h h h \
               1 o 1 2 o o 1 o w w h w w";
    for (version, number, start, before, after) in [
        (
            3,
            19,
            "0 0".into(),
            "9999 1001 512 9999 1000 512 9999 h",
            "1000 1000 512 1000 1000 512 1000 h",
        ),
        (3, 19, format!("0 1 {attributes}"), "9999 4 4 9999 4 4 4 w", "1000 4 4 1000 4 4 4 w"),
        (3, 19, "5 0".into(), "9999", "9999"),
        (3, 18, "0 0".into(), "9999", "9999"),
        (4, 1, all.into(), "1 0 0 1001 w", "0 1000 0 1000 w"),
        (4, 1, "0 0 1 9 0 1 2147483648 8".into(), "0 9999", "0 1000"),
        (4, 1, "0 0 1 9 0 1 1073741824 8".into(), "0 999 0 9999", "0 999 0 9999"),
        (4, 1, "0 0 1 9 0 1 16 8".into(), "0 9999", "0 9999"),
        (4, 1, "0 0 1 43 0 s w w w".into(), "9999 2001 1999 9999 w 0", "2000 2000 1999 9999 w 0"),
    ] {
        let expected = encode(&format!("{start} {after}"));
        assert_eq!(lowered(version, number, &format!("{start} {before}")), expected, "{start}");
    }
}

#[test]
fn only_calls_that_change_names_or_attributes_before_v4_1_need_the_reply_cache() {
    let class = |version, number, credential: &str, arguments: &str| {
        let call = encode(&format!("7 0 2 100003 {version} {number} {credential} 0 0 {arguments}"));
        let CallClass { kind, needs_reply_cache } =
            classify(&CallHeader::parse(&call).unwrap(), &call);
        (kind, needs_reply_cache)
    };
    let cached = (0..22).filter(|number| class(3, *number, "0 0", "").1);
    assert_eq!(cached.collect::<Vec<_>>(), [2, 8, 9, 10, 11, 12, 13, 14, 15]);
    assert_eq!(
        [6, 7].map(|number| class(3, number, "0 0", "").0),
        [CallKind::Read, CallKind::Write]
    );
    for (arguments, expected) in [
        ("0 0 2 22 o 28 o", (CallKind::Other, true)),
        ("0 1 2 22 o 28 o", (CallKind::Other, false)),
        ("0 0 2 22 o 25 s h 9", (CallKind::Read, false)),
        ("0 2 1 68 s h 9", (CallKind::Read, false)),
        ("0 0 1 38 s h 0 o", (CallKind::Write, false)),
    ] {
        assert_eq!(class(4, 1, "0 0", arguments), expected, "{arguments}");
    }
    assert_eq!(class(4, 1, "6 20 1 0 9 3 0", "o"), (CallKind::Other, true));
}

#[test]
fn a_getattr_is_made_from_a_read_unless_its_credential_is_signed() {
    let getattr = |credential: &str| {
        let read = encode(&format!("7 0 2 100003 3 6 {credential} 0 0 o h 9"));
        let header = CallHeader::parse(&read).filter(is_v3_read)?;
        getattr_for(&header, &read).map(|parts| parts.concat())
    };
    assert_eq!(getattr("1 4 w"), Some(encode("0 2 100003 3 1 1 4 w 0 0 o")));
    assert_eq!([getattr("6 20 1 0 9 1 0"), getattr("6 20 1 0 9 2 0")], [None, None]);
    let reply = |results: &str| success(7, &[&encode(results)]);
    let replies =
        [&*format!("0 {}", "w ".repeat(21)), "70", "0 w"].map(|one| attributes_in(&reply(one)));
    assert_eq!(replies, [Some(Ok([0x55; 84])), Some(Err(70)), None]);
    let flags = ["0 0", "0 1", "5 0"].map(|results| read_attributes_flag(&reply(results)));
    assert_eq!(flags, [Some((28, false)), Some((28, true)), None]);
}
