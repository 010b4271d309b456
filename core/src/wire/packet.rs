//! The transport headers of one packet.

use super::{Extra, Kind, Opcode, Service, icrc};
use crate::bytes::{Writer, padding, put, take};
use crate::{DropReason, Key, Psn, Qpn, Remote, RnrTimer};
use bitfield_struct::bitfield;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The base transport header.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Bth {
    opcode: u8,
    flags: u8,
    pkey: U16,
    destination: U32,
    sequence: U32,
}

#[bitfield(u8, order = Msb)]
struct Flags {
    solicited: bool,
    migrated: bool,
    #[bits(2)]
    pad: u8,
    #[bits(4)]
    version: u8,
}

#[bitfield(u32, order = Msb)]
struct DestinationWord {
    fecn: bool,
    becn: bool,
    #[bits(6)]
    __: u8,
    #[bits(24)]
    qpn: u32,
}

#[bitfield(u32, order = Msb)]
struct SequenceWord {
    ack_request: bool,
    #[bits(7)]
    __: u8,
    #[bits(24)]
    psn: u32,
}

/// Why a responder refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Nak {
    /// A packet was lost. The NAK carries the PSN that the responder expects.
    Sequence = 0x60,
    /// The request is malformed or not allowed on this queue pair.
    InvalidRequest = 0x61,
    /// The key, range or rights are wrong.
    RemoteAccess = 0x62,
    /// The responder itself is at fault.
    RemoteOperation = 0x63,
}

/// The syndrome of an AETH: whether the packet is an ACK, an RNR NAK or another NAK.
#[doc(alias = "AETH")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Syndrome {
    /// Accepted, with a 5-bit credit code.
    Ack(u8),
    /// Receiver not ready: try again after this wait.
    Rnr(RnrTimer),
    /// Refused.
    Nak(Nak),
}

impl Syndrome {
    /// An ACK with no credit information.
    pub const ACK: Self = Self::Ack(0x1F);

    fn from_byte(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..=0x1F => Self::Ack(byte),
            0x20..=0x3F => Self::Rnr(RnrTimer::from_bits(byte)),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }

    fn byte(self) -> u8 {
        match self {
            Self::Ack(credits) => credits & 0x1F,
            Self::Rnr(timer) => 0x20 | timer.code(),
            Self::Nak(nak) => nak as u8,
        }
    }
}

/// A packet's headers as plain values. The opcode says which extension headers are on the wire;
/// the fields of the others are ignored, and keep their defaults when parsed.
#[doc(alias = "BTH", alias = "RETH", alias = "DETH")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// BTH: what the packet is.
    pub opcode: Opcode,
    /// BTH: the receiver is to be notified.
    pub solicited: bool,
    /// BTH: the MigReq bit, which cards set and we ignore.
    pub migrated: bool,
    /// BTH: the partition.
    pub pkey: u16,
    /// BTH: forward congestion notification.
    pub fecn: bool,
    /// BTH: backward congestion notification.
    pub becn: bool,
    /// BTH: the queue pair that it is for.
    pub destination: Qpn,
    /// BTH: the sender wants an ACK.
    pub ack_request: bool,
    /// BTH: the sequence number.
    pub psn: Psn,
    /// DETH: the Q_Key.
    pub qkey: u32,
    /// DETH: the queue pair that sent it.
    pub source: Qpn,
    /// RETH and AtomicETH: the memory to act on.
    pub remote: Remote,
    /// RETH: the length of the whole message.
    pub length: u32,
    /// AtomicETH: the value to swap in or add. AtomicAckETH: the original value. For an ATOMIC WRITE
    /// it is the data, read as big-endian, and for a FLUSH the FETH.
    pub operand: u64,
    /// AtomicETH: the value to compare with.
    pub compare: u64,
    /// AETH: the syndrome.
    pub syndrome: Syndrome,
    /// AETH: how many messages the responder has completed, in 24 bits.
    pub msn: u32,
    /// ImmDt: opaque bytes, in wire order.
    pub immediate: [u8; 4],
    /// IETH: the key to invalidate.
    pub invalidate: Key,
}

impl Header {
    /// A header in the default partition, with no flag set.
    #[inline]
    pub fn new(opcode: Opcode, destination: Qpn, psn: Psn) -> Self {
        Self {
            opcode,
            solicited: false,
            migrated: false,
            pkey: 0xFFFF,
            fecn: false,
            becn: false,
            destination,
            ack_request: false,
            psn,
            qkey: 0,
            source: Qpn::default(),
            remote: Remote::default(),
            length: 0,
            operand: 0,
            compare: 0,
            syndrome: Syndrome::ACK,
            msn: 0,
            immediate: [0; 4],
            invalidate: Key::default(),
        }
    }

    /// Whether it is of the default partition, as a full member or a limited one.
    pub(crate) fn is_in_partition(&self) -> bool {
        self.pkey & 0x7FFF == 0x7FFF
    }

    #[inline]
    fn read_extensions(&mut self, bytes: &mut &[u8]) -> Result<(), DropReason> {
        fn field<T: FromBytes>(bytes: &mut &[u8]) -> Result<T, DropReason> {
            take(bytes).ok_or(DropReason::Truncated)
        }
        let word = |bytes: &mut &[u8]| field(bytes).map(U32::get);
        let long = |bytes: &mut &[u8]| field(bytes).map(U64::get);
        let opcode = self.opcode;
        if opcode.service() == Service::Ud {
            self.qkey = word(bytes)?;
            self.source = Qpn::new(word(bytes)?);
        }
        if opcode.kind() == Kind::Flush {
            self.operand = word(bytes)?.into();
        }
        if opcode.has_reth() || opcode.has_atomic_eth() {
            self.remote = Remote { address: long(bytes)?, key: Key(word(bytes)?) };
        }
        if opcode.has_reth() {
            self.length = word(bytes)?;
        }
        if opcode.has_aeth() {
            let aeth = word(bytes)?;
            let syndrome = Syndrome::from_byte((aeth >> 24) as u8);
            self.syndrome = syndrome.ok_or(DropReason::UnknownOpcode)?;
            self.msn = aeth & 0x00FF_FFFF;
        }
        if opcode.has_operand() {
            self.operand = long(bytes)?;
        }
        if opcode.has_atomic_eth() {
            self.compare = long(bytes)?;
        }
        match opcode.extra() {
            Extra::None => {}
            Extra::Immediate => self.immediate = field(bytes)?,
            Extra::Invalidate => self.invalidate = Key(word(bytes)?),
        }
        Ok(())
    }

    #[inline]
    fn write_extensions(&self, out: &mut Writer<'_>) -> Option<()> {
        let opcode = self.opcode;
        if opcode.service() == Service::Ud {
            out.word(self.qkey)?;
            out.word(self.source.value())?;
        }
        if opcode.kind() == Kind::Flush {
            out.word(self.operand as u32)?;
        }
        if opcode.has_reth() || opcode.has_atomic_eth() {
            out.push(&U64::new(self.remote.address))?;
            out.word(self.remote.key.0)?;
        }
        if opcode.has_reth() {
            out.word(self.length)?;
        }
        if opcode.has_aeth() {
            out.word(u32::from(self.syndrome.byte()) << 24 | self.msn & 0x00FF_FFFF)?;
        }
        if opcode.has_operand() {
            out.push(&U64::new(self.operand))?;
        }
        if opcode.has_atomic_eth() {
            out.push(&U64::new(self.compare))?;
        }
        match opcode.extra() {
            Extra::None => Some(()),
            Extra::Immediate => out.push(&self.immediate),
            Extra::Invalidate => out.word(self.invalidate.0),
        }
    }

    /// Lays out a packet with `payload_len` bytes of payload, and returns the payload's offset and
    /// the packet's length. The payload and the ICRC are left for the caller to fill in.
    #[inline]
    pub(crate) fn write(&self, payload_len: usize, buffer: &mut [u8]) -> Option<(usize, usize)> {
        let pad = padding(payload_len);
        let flags = Flags::new().with_solicited(self.solicited).with_migrated(self.migrated);
        let destination = DestinationWord::new().with_fecn(self.fecn).with_becn(self.becn);
        let sequence = SequenceWord::new().with_ack_request(self.ack_request);
        let mut out = Writer::new(buffer);
        out.push(&Bth {
            opcode: self.opcode.byte(),
            flags: flags.with_pad_checked(pad as u8).ok()?.0,
            pkey: self.pkey.into(),
            destination: destination.with_qpn_checked(self.destination.value()).ok()?.0.into(),
            sequence: sequence.with_psn_checked(self.psn.value()).ok()?.0.into(),
        })?;
        self.write_extensions(&mut out)?;
        let start = out.len();
        out.reserve(payload_len)?;
        if pad > 0 {
            out.zeros(pad)?;
        }
        out.zeros(icrc::LEN)?;
        Some((start, out.len()))
    }
}

/// A parsed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Its headers.
    pub header: Header,
    /// Its payload, without the pad.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses a UDP payload. It does not check the ICRC: [`icrc::Checker`] does.
    #[inline(always)]
    pub fn parse(datagram: &'a [u8]) -> Result<Self, DropReason> {
        let (mut bytes, _) =
            datagram.split_last_chunk::<{ icrc::LEN }>().ok_or(DropReason::Truncated)?;
        let bth: Bth = take(&mut bytes).ok_or(DropReason::Truncated)?;
        let flags = Flags(bth.flags);
        let destination = DestinationWord(bth.destination.get());
        let sequence = SequenceWord(bth.sequence.get());
        if flags.version() != 0 {
            return Err(DropReason::BadVersion);
        }
        let opcode = Opcode::from_byte(bth.opcode).ok_or(DropReason::UnknownOpcode)?;
        let mut header = Header {
            solicited: flags.solicited(),
            migrated: flags.migrated(),
            pkey: bth.pkey.get(),
            fecn: destination.fecn(),
            becn: destination.becn(),
            ack_request: sequence.ack_request(),
            ..Header::new(opcode, Qpn::new(destination.qpn()), Psn::new(sequence.psn()))
        };
        header.read_extensions(&mut bytes)?;
        if padding(bytes.len()) != 0 || !(bytes.is_empty() || opcode.has_payload()) {
            return Err(DropReason::BadLength);
        }
        let len = bytes.len().checked_sub(flags.pad().into());
        let payload = len.and_then(|len| bytes.get(..len)).ok_or(DropReason::BadLength)?;
        Ok(Self { header, payload })
    }

    /// Writes the UDP payload and returns its length, or `None` if `buffer` is too small. The
    /// last four bytes are left for [`icrc::seal`].
    pub fn encode(&self, buffer: &mut [u8]) -> Option<usize> {
        let (payload_at, len) = self.header.write(self.payload.len(), buffer)?;
        put(buffer, payload_at, self.payload)?;
        Some(len)
    }
}
