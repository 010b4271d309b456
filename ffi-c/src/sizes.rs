//! The sizes of the parts of each block on this target, as the values of symbols. `build-archive` makes
//! `nfsrdma_sizes.h` from them, and leaves them out of the archive.

use crate::block::{Lent, Sealed};
use crate::device::{CallerCrc, State};
use crate::files::create::Files;
use crate::rpc::binding::nfsrdma_binding;
use crate::rpc::create::Rpc;
use nfsrdma_core::Sge;
use nfsrdma_core::storage::*;

/// Each is rounded up to 8, which covers the padding between parts. Only the first of a block needs 16.
macro_rules! record {
    ($($name:ident: $part:ty $(, if $condition:expr)?;)*) => {$(
        const _: () = assert!(align_of::<$part>() <= 16);
        core::arch::global_asm!(
            concat!(".globl size_of_", stringify!($name)),
            concat!(".set size_of_", stringify!($name), ", {}"),
            const size_of::<$part>().next_multiple_of(8) $(* $condition as usize)?,
        );
    )*};
}

record! {
    DEVICE: Sealed<State>;
    CRC: CallerCrc;
    PD: PdSlot;
    KEY: KeySlot;
    CQ: CqSlot<Lent>;
    SRQ: SrqSlot<Lent>, if Lent::EXTRAS;
    QP: QpSlot<Lent>;
    PATH: PathSlot, if Lent::CONGESTION_CONTROL;
    LISTENER: ListenerSlot;
    CONNECTION: ConnectionSlot;
    COMPLETION: CompletionSlot;
    SEND: SendSlot;
    RECEIVE: ReceiveSlot;
    SGE: Sge;
    REPLAY: ReplaySlot;
    RPC: Sealed<Rpc>;
    BINDING: nfsrdma_binding;
    CREDIT: nfsrdma_core::rpc::Slot;
    FILES: Sealed<Files>;
    REQUEST: nfsrdma_files::Slot;
}
