//! A stand-in for an mlx4 card: the core's device on a loopback address, behind the functions of
//! libibverbs and librdmacm.
//!
//! It has an InfiniBand port, mlx4's limits, no memory windows, and stale fields in its failed
//! completions. It works on a thread of its own, as a card works by itself. It records every call
//! that the real libraries would hang or crash on, and a [`Card`] that is dropped with such a
//! record, or with an object left, fails its test.
//!
//! Every C function here requires what the man page of its namesake does: each object pointer came
//! from the matching create call and is not yet destroyed, and each output is writable. That is
//! what makes its pointer accesses sound.

mod cm;
mod state;
mod sysfs;
mod verbs;

use nfsrdma_abi::*;
use nfsrdma_core::qp::{self, Attributes};
use nfsrdma_verbs::{Contract, Library, Machine};
use state::{Shared, State};
use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::JoinHandle;

/// The card's name.
pub const NAME: &str = "mlx4_0";
/// A second address of the card, which is not a loopback one. No packet uses it.
pub const ALIAS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 7));
/// The card's link-local address, on interface 7. No packet uses it either.
pub const LINK_LOCAL: SocketAddr =
    SocketAddr::V6(SocketAddrV6::new(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 7), 0, 0, 7));

/// The machine of the card that this thread last plugged in.
pub const MACHINE: Machine = Machine {
    devices: || Vec::from_iter((!current().lock().removed).then(|| NAME.into())),
    addresses: || vec![LINK_LOCAL, (ALIAS, 0).into()],
    memlock: || Some(current().lock().model.memlock).filter(|limit| *limit != u64::MAX),
    sysfs: || current().lock().sysfs.path().into(),
    library: || Ok(&LIBRARY),
};

static LIBRARY: Library = {
    use {cm::*, verbs::*};
    Library {
        // SAFETY: each function below implements the man page of its namesake, for the arguments
        // that nfsrdma-verbs passes.
        contract: unsafe { Contract::kept() },
        ibv_query_device,
        ibv_query_port,
        ibv_alloc_pd,
        ibv_dealloc_pd,
        ibv_reg_mr,
        ibv_dereg_mr,
        ibv_create_comp_channel,
        ibv_destroy_comp_channel,
        ibv_create_cq,
        ibv_destroy_cq,
        ibv_modify_qp,
        ibv_get_cq_event,
        ibv_ack_cq_events,
        rdma_create_event_channel,
        rdma_destroy_event_channel,
        rdma_get_cm_event,
        rdma_ack_cm_event,
        rdma_create_id,
        rdma_destroy_id,
        rdma_set_option,
        rdma_bind_addr,
        rdma_listen,
        rdma_resolve_addr,
        rdma_resolve_route,
        rdma_create_qp,
        rdma_destroy_qp,
        rdma_init_qp_attr: Some(rdma_init_qp_attr),
        rdma_connect,
        rdma_accept,
        rdma_reject,
        rdma_migrate_id,
        rdma_notify,
        rdma_disconnect,
    }
};

thread_local! {
    static CURRENT: Cell<Option<&'static Shared>> = const { Cell::new(None) };
}

fn current() -> &'static Shared {
    CURRENT.get().expect("this thread has plugged in no card")
}

/// A card's attributes.
#[derive(Clone, Copy)]
pub struct Model {
    /// What `ibv_query_device` gives, and the card enforces.
    pub device: ibv_device_attr,
    /// What `ibv_query_port` gives.
    pub port: ibv_port_attr,
    /// Its `enum ibv_transport_type`.
    pub transport: u32,
    /// The bytes that may be registered at once. `u64::MAX` is no limit.
    pub memlock: u64,
    /// What it does with a SEND with invalidate.
    pub invalidation: Invalidation,
    /// The name of its kernel driver.
    pub driver: &'static str,
}

/// What a card does with a SEND with invalidate, whatever its capability flags say.
#[derive(Clone, Copy, PartialEq)]
pub enum Invalidation {
    /// It sends it.
    Works,
    /// Its provider refuses to post it.
    Refused,
    /// It is posted, and then stops the queue pair.
    Fails,
}

impl Model {
    /// A ConnectX MT25418 whose firmware cannot SEND with invalidate.
    pub fn connectx() -> Self {
        let device = ibv_device_attr {
            vendor_id: 0x02c9,
            vendor_part_id: 25418,
            max_mr_size: u64::MAX,
            max_qp_wr: 16351,
            max_sge: 32,
            max_sge_rd: 30,
            max_cqe: (1 << 22) - 1,
            max_qp_rd_atom: 16,
            max_qp_init_rd_atom: 128,
            phys_port_cnt: 2,
            ..Default::default()
        };
        let port = ibv_port_attr {
            state: IBV_PORT_ACTIVE,
            max_mtu: IBV_MTU_2048,
            active_mtu: IBV_MTU_2048,
            max_msg_sz: 1 << 30,
            link_layer: IBV_LINK_LAYER_INFINIBAND as u8,
            ..Default::default()
        };
        Self {
            device,
            port,
            transport: IBV_TRANSPORT_IB,
            memlock: 1 << 30,
            invalidation: Invalidation::Fails,
            driver: "mlx4_core",
        }
    }

    /// A ConnectX-3, which can SEND with invalidate.
    pub fn connectx_3() -> Self {
        let mut model = Self::connectx();
        model.device.vendor_part_id = 4099;
        model.device.device_cap_flags |= IBV_DEVICE_MEM_MGT_EXTENSIONS;
        model.invalidation = Invalidation::Works;
        model
    }

    /// A ConnectX-3 Pro on Ethernet, which has RoCEv2.
    pub fn connectx_3_pro() -> Self {
        let mut model = Self::connectx_3();
        model.device.vendor_part_id = 4103;
        model.port.link_layer = IBV_LINK_LAYER_ETHERNET as u8;
        model
    }

    /// A Broadcom card, whose flags promise a SEND with invalidate that it cannot do.
    pub fn broadcom() -> Self {
        let mut model = Self::connectx_3_pro();
        model.device.vendor_id = 0x14e4;
        model.invalidation = Invalidation::Fails;
        model.driver = "bnxt_en";
        model
    }
}

/// A loopback address that no other test uses, so that its UDP port 4791 is free.
pub fn free_address() -> IpAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    [127, high % 254 + 1, low, NEXT.fetch_add(1, Ordering::Relaxed)].into()
}

/// A card, with the means to make it fail.
pub struct Card {
    shared: &'static Shared,
    thread: Option<JoinHandle<()>>,
}

impl Card {
    /// Makes it the one that [`MACHINE`] has on this thread.
    pub fn plug_in(model: Model) -> Self {
        let shared = Shared::new(model, free_address());
        CURRENT.set(Some(shared));
        Self { shared, thread: Some(std::thread::spawn(|| shared.run())) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.lock()
    }

    /// Its address.
    pub fn address(&self) -> IpAddr {
        self.state().soft.address().ip()
    }

    /// Stops its packet processing, so that its requests neither succeed nor fail.
    pub fn freeze(&self) {
        self.state().frozen = true;
    }

    /// Pulls its cable out, or puts it back.
    pub fn set_link(&self, up: bool) {
        let mut state = self.state();
        state.frozen = !up;
        state.model.port.state = if up { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN };
    }

    /// Moves every queue pair to the error state, with no event that gives a cause.
    pub fn stop_queue_pairs(&self) {
        let mut state = self.state();
        for qp in state.qps.values().copied().collect::<Vec<_>>() {
            state.soft.core_mut().modify_qp(qp, &Attributes::to(qp::State::Error)).unwrap();
        }
    }

    /// Makes it refuse every request for a send queue.
    pub fn refuse_sends(&self) {
        self.state().refuses_sends = true;
    }

    /// Makes it fail to allocate protection domains and completion channels, or ends that.
    pub fn set_shortage(&self, is_short: bool) {
        self.state().is_short = is_short;
    }

    /// Moves its addresses to another device, as a bond's failover does. The CM IDs that were bound
    /// to them get the event, and a listener among them hears no more requests.
    pub fn fail_over(&self) {
        self.state().fail_over(self.shared);
    }

    /// Takes its addresses away, so that nothing more can be bound to them, or gives them back.
    pub fn set_addresses(&self, are_there: bool) {
        self.state().has_addresses = are_there;
    }

    /// Unloads its driver. Nothing is flushed, and its CM IDs get the removal event.
    pub fn remove(&self) {
        self.state().remove();
    }

    /// Loads its driver again.
    pub fn restore(&self) {
        self.state().open(self.shared);
    }

    /// Whether the descriptors of its context are still open, which blocks a removal.
    pub fn is_open(&self) -> bool {
        self.state().is_open()
    }

    /// The bytes that are registered now.
    pub fn pinned(&self) -> u64 {
        self.state().pinned
    }

    /// How many registrations there have been.
    pub fn registrations(&self) -> usize {
        self.state().registrations
    }

    /// The objects that exist on the device.
    pub fn objects(&self) -> usize {
        let state = self.state();
        let on_device = state.ids.values().filter(|id| id.on_device).count();
        state.pds.len()
            + state.cqs.len()
            + state.qps.len()
            + state.completion_events.len()
            + on_device
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        self.state().stopping = true;
        // The state is never freed, so its files are removed here.
        std::fs::remove_dir_all(self.state().sysfs.path()).ok();
        self.thread.take().map(JoinHandle::join);
        if !std::thread::panicking() {
            assert_eq!(self.objects(), 0, "objects were left on the card");
            let state = self.state();
            assert_eq!(state.misuse, [""; 0], "the libraries were misused");
            assert!(
                state.ids.is_empty() && state.cm_events.is_empty(),
                "IDs or channels were left"
            );
        }
    }
}
