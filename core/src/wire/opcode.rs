//! The BTH opcode: the service in the top three bits, and the operation in the rest.

/// A transport service, which is also a queue pair's type. The values are `enum ibv_qp_type`'s.
#[doc(alias = "ibv_qp_type", alias = "QP type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Service {
    /// Reliable connection.
    Rc = 2,
    /// Unreliable connection: SEND and WRITE, with no acknowledgements.
    Uc = 3,
    /// Unreliable datagram: SENDs of one packet, to any peer.
    Ud = 4,
}

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Part of a SEND.
    Send,
    /// Part of a WRITE.
    Write,
    /// A request to READ.
    ReadRequest,
    /// Part of a READ's data.
    ReadResponse,
    /// An ACK or NAK.
    Ack,
    /// The answer to an atomic.
    AtomicAck,
    /// A compare-swap request.
    CompareSwap,
    /// A fetch-add request.
    FetchAdd,
    /// No opcode has this kind. FLUSH and ATOMIC WRITE have their own.
    Unsupported,
    /// A congestion notification packet.
    #[doc(alias = "CNP")]
    Congestion,
    /// A FLUSH request.
    Flush,
    /// An ATOMIC WRITE request.
    AtomicWrite,
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// The first of several.
    First,
    /// Neither first nor last.
    Middle,
    /// The last of several.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    pub(crate) const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, true) => Self::Last,
            (false, false) => Self::Middle,
        }
    }

    /// Whether the message starts with this packet.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the message ends with this packet.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// What the last packet of a message carries besides its payload.
#[doc(alias = "ImmDt", alias = "IETH")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extra {
    /// Nothing.
    None,
    /// Immediate data.
    Immediate,
    /// A key to invalidate.
    Invalidate,
}

type Row = Option<(Kind, Position, Extra)>;

/// The operations, by the opcode's low five bits.
const OPERATIONS: [Row; 0x1E] = {
    use {Extra::Immediate, Extra::Invalidate, Kind::*, Position::*};
    const PLAIN: Extra = Extra::None;
    [
        Some((Send, First, PLAIN)),
        Some((Send, Middle, PLAIN)),
        Some((Send, Last, PLAIN)),
        Some((Send, Last, Immediate)),
        Some((Send, Only, PLAIN)),
        Some((Send, Only, Immediate)),
        Some((Write, First, PLAIN)),
        Some((Write, Middle, PLAIN)),
        Some((Write, Last, PLAIN)),
        Some((Write, Last, Immediate)),
        Some((Write, Only, PLAIN)),
        Some((Write, Only, Immediate)),
        Some((ReadRequest, Only, PLAIN)),
        Some((ReadResponse, First, PLAIN)),
        Some((ReadResponse, Middle, PLAIN)),
        Some((ReadResponse, Last, PLAIN)),
        Some((ReadResponse, Only, PLAIN)),
        Some((Ack, Only, PLAIN)),
        Some((AtomicAck, Only, PLAIN)),
        Some((CompareSwap, Only, PLAIN)),
        Some((FetchAdd, Only, PLAIN)),
        None,
        Some((Send, Last, Invalidate)),
        Some((Send, Only, Invalidate)),
        None,
        None,
        None,
        None,
        Some((Flush, Only, PLAIN)),
        Some((AtomicWrite, Only, PLAIN)),
    ]
};

const fn key(kind: Kind, position: Position, extra: Extra) -> usize {
    (kind as usize) << 4 | (position as usize) << 2 | extra as usize
}

/// The inverse of [`OPERATIONS`], indexed by [`key`]. It is a table because every batch that is sent
/// looks an opcode up. 0xFF stands for none, and gives no known opcode.
#[expect(clippy::indexing_slicing, reason = "a wrong index fails the build")]
const LOW_BITS: [u8; (Kind::AtomicWrite as usize + 1) << 4] = {
    let (mut table, mut low) = ([0xFF; _], OPERATIONS.len());
    while low > 0 {
        low -= 1;
        if let Some((kind, position, extra)) = OPERATIONS[low] {
            table[key(kind, position, extra)] = low as u8;
        }
    }
    table
};

/// A known opcode, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode {
    byte: u8,
    service: Service,
    kind: Kind,
    position: Position,
    extra: Extra,
}

impl Opcode {
    /// The opcode of a congestion notification packet.
    pub const CONGESTION: Self = Self {
        byte: 0x81,
        service: Service::Rc,
        kind: Kind::Congestion,
        position: Position::Only,
        extra: Extra::None,
    };

    /// The opcode with this value, if it is known.
    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        let service = match byte {
            0x00..=0x1F => Service::Rc,
            0x20..=0x2B => Service::Uc,
            0x64 | 0x65 => Service::Ud,
            0x81 => return Some(Self::CONGESTION),
            _ => return None,
        };
        let (kind, position, extra) = (*OPERATIONS.get(usize::from(byte & 0x1F))?)?;
        Some(Self { byte, service, kind, position, extra })
    }

    /// The opcode with these parts, if there is one.
    #[inline]
    pub fn new(service: Service, kind: Kind, position: Position, extra: Extra) -> Option<Self> {
        let low = *LOW_BITS.get(key(kind, position, extra))?;
        let high = match service {
            Service::Rc => 0x00,
            Service::Uc => 0x20,
            Service::Ud => 0x60,
        };
        Self::from_byte(high | low)
    }

    /// The value on the wire.
    pub const fn byte(self) -> u8 {
        self.byte
    }

    /// The type of queue pair that it is for.
    pub const fn service(self) -> Service {
        self.service
    }

    /// What the packet does.
    pub const fn kind(self) -> Kind {
        self.kind
    }

    /// Where the packet stands in its message.
    pub const fn position(self) -> Position {
        self.position
    }

    /// What it carries besides its payload.
    pub const fn extra(self) -> Extra {
        self.extra
    }

    /// Whether it goes from a responder to a requester.
    pub const fn is_response(self) -> bool {
        matches!(self.kind, Kind::ReadResponse | Kind::Ack | Kind::AtomicAck)
    }

    pub(super) fn has_reth(self) -> bool {
        use Kind::*;
        matches!(self.kind, ReadRequest | Write | Flush | AtomicWrite) && self.position.starts()
    }

    pub(super) fn has_atomic_eth(self) -> bool {
        matches!(self.kind, Kind::CompareSwap | Kind::FetchAdd)
    }

    /// Whether 8 bytes for [`super::Header::operand`] follow the RETH, the AtomicETH's key or the AETH.
    pub(super) fn has_operand(self) -> bool {
        self.has_atomic_eth() || matches!(self.kind, Kind::AtomicAck | Kind::AtomicWrite)
    }

    pub(super) fn has_aeth(self) -> bool {
        self.is_response() && self.position != Position::Middle
    }

    pub(super) fn has_payload(self) -> bool {
        use Kind::*;
        matches!(self.kind, Send | Write | ReadResponse | Congestion)
    }
}
