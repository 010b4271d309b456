//! `Debug` for the types that hold secrets or lent memory. It shows neither.

use crate::qp::QpStorage;
use crate::rpc::{self, DeviceChannel, Engine};
use crate::wire::icrc::Checker;
use crate::{Device, DeviceConfig, DeviceStorage, ReceiveStorage, Storage};
use core::fmt;

/// Shows only the listed fields, and for a listed slice its length.
macro_rules! debug {
    ([$($generics:tt)*] $type:ty as $name:literal: $($field:ident $(.$method:ident())?),*) => {
        impl<$($generics)*> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct($name)
                    $(.field(stringify!($field), &self.$field $(.$method())?))*
                    .finish_non_exhaustive()
            }
        }
    };
}

debug!([] DeviceConfig as "DeviceConfig": mtu, udp_port, window_bytes, early_resend, offload);
debug!([S: Storage] DeviceStorage<S> as "DeviceStorage":
    pds.len(), keys.len(), cqs.len(), srqs.len(), qps.len(), listeners.len(), connections.len(),
    paths.len());
debug!([S: Storage] QpStorage<S> as "QpStorage":
    sends.len(), send_sges.len(), inline.len(), receives, replay.len());
debug!([S: Storage] ReceiveStorage<S> as "ReceiveStorage": slots.len(), sges.len());
debug!([] rpc::Config as "Config": role, credits, back_credits, inline_size, max_message,
    chunk_memory, send_depth, remote_invalidation);
debug!([S: Storage] DeviceChannel<'_, S> as "DeviceChannel": arena.len(), location);
debug!([T] Engine<T> as "Engine":);
debug!([] rpc::Slot as "Slot":);
debug!([] Checker as "Checker":);
debug!([T] crate::table::Slot<T> as "Slot":);

impl<S: Storage> fmt::Debug for Device<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("usage", &self.usage()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use crate::{DeviceConfig, Mtu};

    #[test]
    fn the_seed_is_not_shown() {
        let shown = |seed| std::format!("{:?}", DeviceConfig::new([seed; 16], Mtu::M1024));
        assert_eq!(shown(1), shown(2));
        assert!(shown(1).contains("mtu: M1024"));
    }
}
