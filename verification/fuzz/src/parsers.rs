//! Every parser, chosen by the first byte. What parses must encode to the same value.

use crate::Reached;
use crate::input::Input;
use nfsrdma_core::rpc::header::{Body, Chunk, Header};
use nfsrdma_core::rpc::message::{CallHeader, Direction, Procedure, ReplyHeader, identify};
use nfsrdma_core::rpc::{Binding, Nfs, PrivateData, relay};
use nfsrdma_core::wire::{Envelope, Ident, Packet, UDP_PORT, cm, icrc};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Gives `None` if the parser refuses the bytes.
type Check = fn(&[u8]) -> Option<()>;

const PARSERS: [(&str, Check); 10] = [
    ("envelope", envelope),
    ("packet", packet),
    ("icrc", icrc),
    ("cm", cm_message),
    ("transport header", transport_header),
    ("private data", private_data),
    ("call header", call_header),
    ("reply header", reply_header),
    ("nfs plan", nfs_plan),
    ("nfs result", nfs_result),
];

pub fn run(bytes: &[u8], reached: &mut Reached) {
    let mut input = Input(bytes);
    let (name, check) = input.pick(&PARSERS);
    reached.note(check(input.0).map_or("refused", |()| name));
}

fn envelope(bytes: &[u8]) -> Option<()> {
    let (envelope, payload) = Envelope::parse(bytes).ok()?;
    let mut again = vec![0; envelope.headers_len()];
    assert_eq!(envelope.write(payload.len(), &mut again), Some(again.len()));
    again.extend(payload);
    assert_eq!(Envelope::parse(&again), Ok((envelope, payload)));
    Some(())
}

fn packet(bytes: &[u8]) -> Option<()> {
    let packet = Packet::parse(bytes).ok()?;
    let mut again = vec![0; bytes.len()];
    assert_eq!(packet.encode(&mut again[1..]), None);
    assert_eq!(packet.encode(&mut again), Some(bytes.len()));
    assert_eq!(Packet::parse(&again), Ok(packet));
    Some(())
}

fn icrc(bytes: &[u8]) -> Option<()> {
    const BTH_LEN: usize = 12;
    /// The byte of the BTH that switches may change.
    const VARIANT: usize = 4;
    let mut input = Input(bytes);
    let address: IpAddr =
        input.pick(&[Ipv4Addr::new(192, 0, 2, 1).into(), Ipv6Addr::LOCALHOST.into()]);
    let envelope = |ident| Envelope::new((address, UDP_PORT), (address, UDP_PORT), ident);
    let [ident, guess, place] = [(); 3].map(|()| u16::from_be_bytes(input.array()));
    let known = envelope(Ident::Known { ident, dont_fragment: true });
    let hidden = envelope(Ident::Hidden { guess });
    let mut checker = icrc::Checker::new(&icrc::portable);

    let (mut sealed, right) = (input.0.to_vec(), checker.check(&known, input.0));
    let fits = icrc::seal(&icrc::portable, &known, &mut sealed).is_some();
    assert_eq!(right, fits && sealed == input.0);
    assert!(!fits || sealed.len() >= BTH_LEN + icrc::LEN);
    fits.then_some(())?;
    assert!(checker.check(&known, &sealed) && checker.check(&hidden, &sealed));
    let at = usize::from(place >> 3) % sealed.len();
    sealed[at] ^= 1 << (place & 7);
    assert_eq!(checker.check(&known, &sealed), at == VARIANT, "a flipped bit in byte {at}");
    Some(())
}

fn cm_message(bytes: &[u8]) -> Option<()> {
    assert_eq!(cm::Message::parse(bytes)?.encode(), bytes);
    Some(())
}

fn transport_header(bytes: &[u8]) -> Option<()> {
    let header = Header::parse(bytes).ok()?;
    let mut again = vec![0; header.len];
    let len = match header.body {
        Body::Message(carriage, chunks) => {
            let (writes, reply) =
                (chunks.writes().map(Chunk::segments), chunks.reply().map(Chunk::segments));
            header.prefix.encode(carriage, chunks.reads(), writes, reply, &mut again)
        }
        Body::Error(error) => header.prefix.encode_error(error, &mut again),
        // RDMA_DONE is never sent, so it has no encoder.
        _ => return None,
    };
    assert_eq!((len, &again[..]), (Some(header.len), &bytes[..header.len]));
    assert_eq!(Header::parse(&again), Ok(header));
    Some(())
}

fn private_data(bytes: &[u8]) -> Option<()> {
    let data = PrivateData::find(bytes)?;
    for size in [data.send_size, data.receive_size] {
        assert!((1024..=256 << 10).contains(&size) && size % 1024 == 0, "{data:?}");
    }
    assert_eq!(PrivateData::find(&data.encode()), Some(data));
    Some(())
}

fn call_header(bytes: &[u8]) -> Option<()> {
    let header = CallHeader::parse(bytes)?;
    assert_eq!(identify(bytes), Some((header.xid, Direction::Call)));
    assert_eq!(CallHeader::parse(&bytes[..header.len]), Some(header));
    let again = CallHeader::parse(&CallHeader::encode(header.xid, header.procedure));
    assert_eq!(
        again.map(|again| (again.xid, again.procedure)),
        Some((header.xid, header.procedure))
    );
    Some(())
}

fn reply_header(bytes: &[u8]) -> Option<()> {
    let header = ReplyHeader::parse(bytes)?;
    assert_eq!(identify(bytes), Some((header.xid, Direction::Reply)));
    assert_eq!(ReplyHeader::parse(&bytes[..header.len]), Some(header));
    let again = ReplyHeader::parse(ReplyHeader::encode(header.xid, header.outcome, &mut [0; 32]));
    assert_eq!(again.map(|again| (again.xid, again.outcome)), Some((header.xid, header.outcome)));
    Some(())
}

fn procedure(input: &mut Input<'_>) -> Procedure {
    let [version, number] = input.array().map(u32::from);
    Procedure { program: Nfs::PROGRAM, version, number }
}

fn nfs_plan(bytes: &[u8]) -> Option<()> {
    let mut input = Input(bytes);
    let (procedure, arguments) = (procedure(&mut input), input.0);
    let call = [&CallHeader::encode(1, procedure)[..], arguments].concat();
    let header = CallHeader::parse(&call).expect("it has just been encoded");
    if let Some(getattr) = relay::getattr_for(&header, &call).filter(|_| relay::is_v3_read(&header))
    {
        assert_eq!(relay::classify(&header, &call).kind, relay::CallKind::Read);
        assert!(arguments.starts_with(&getattr.concat()[header.len - 4..]));
    } else {
        relay::classify(&header, &call);
    }
    let plan = Nfs.plan(procedure, arguments);
    assert!(plan.argument.is_none_or(|at| at % 4 == 0 && at <= arguments.len()), "{plan:?}");
    assert!(plan.result.is_none_or(|most| most <= plan.max_results), "{plan:?}");
    (plan.argument.is_some() || plan.result.is_some()).then_some(())
}

/// A relay writes at these offsets without checking them.
fn lowering_stays_within_the_results(procedure: Procedure, results: &[u8]) {
    let reply = [ReplyHeader::encode(1, Ok(()), &mut [0; 32]), results].concat();
    let is_a_result = |at: usize| at.is_multiple_of(4) && at >= 24 && at + 4 <= reply.len();
    let limits = relay::TransferLimits { data: 1, message: 2 };
    relay::lower_transfer_sizes(procedure, &reply, limits, &mut |at, _| assert!(is_a_result(at)));
    assert!(relay::read_attributes_flag(&reply).is_none_or(|(at, _)| is_a_result(at)));
}

fn nfs_result(bytes: &[u8]) -> Option<()> {
    let mut input = Input(bytes);
    let (procedure, nth, results) = (procedure(&mut input), input.below(4), input.0);
    lowering_stays_within_the_results(procedure, results);
    let at = Nfs.result(procedure, results, nth)?;
    assert_eq!(at % 4, 0);
    // A client has none of the result's bytes, and must find it in the same place.
    assert_eq!(Nfs.result(procedure, &results[..at], nth), Some(at));
    if let Some(before) = nth.checked_sub(1) {
        assert!(Nfs.result(procedure, results, before).is_some_and(|earlier| earlier < at));
    }
    Some(())
}
