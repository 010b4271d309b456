//! One open device.

use crate::cm::CmId;
use crate::error::{check, system};
use crate::owned::Owned;
use crate::{Error, Library, Token, limits};
use nfsrdma_abi::*;
use nfsrdma_core::rpc::Config;
use std::ffi::CStr;
use std::io::ErrorKind;
use std::mem::ManuallyDrop;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

/// IBV_PORT_ACTIVE_DEFER: the port has briefly lost its link, and may keep its connections.
const PORT_ACTIVE_DEFER: u32 = 5;

/// The context of every adapter in this process. librdmacm gives all hosts the same ones.
static CONTEXTS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// A device's attributes and completion channel. Its connections must be dropped before it.
pub(crate) struct Adapter {
    pub library: &'static Library,
    pub name: String,
    pub attributes: ibv_device_attr,
    pub is_iwarp: bool,
    /// The address by which it was found.
    pub address: IpAddr,
    /// Set before it is dropped, if the kernel is removing the device.
    pub removed: bool,
    channel: ManuallyDrop<Owned<ibv_comp_channel>>,
    /// An idle CM ID that is bound to the device. It keeps the context open, and receives
    /// RDMA_CM_EVENT_DEVICE_REMOVAL. The context's asynchronous events are not read, because the
    /// whole process shares them.
    pub anchor: CmId,
}

impl Adapter {
    /// Opens the device that `anchor` is bound to.
    pub fn open(library: &'static Library, anchor: CmId, address: IpAddr) -> Result<Self, Error> {
        let (context, mut attributes) = (anchor.context(), ibv_device_attr::default());
        if context.is_null() {
            return Err(Error::NotOwned(address, None));
        }
        // SAFETY: `context` is not null, and librdmacm keeps it and its device open while `anchor`
        // is bound to it. The device's name is NUL-terminated. Nothing else destroys the new
        // completion channel, and `Drop` does so before the anchor goes.
        let (name, transport, channel) = unsafe {
            check((library.ibv_query_device)(context, &mut attributes), "query the device")?;
            let (device, channel) =
                (&*(*context).device, (library.ibv_create_comp_channel)(context));
            let channel =
                Owned::new(channel, library.ibv_destroy_comp_channel, "make a completion channel")?;
            (CStr::from_ptr(device.name.as_ptr()), device.transport_type, channel)
        };
        CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner).push(context.addr());
        let adapter = Self {
            library,
            name: name.to_string_lossy().into_owned(),
            attributes,
            is_iwarp: transport == IBV_TRANSPORT_IWARP,
            address,
            removed: false,
            channel: ManuallyDrop::new(channel),
            anchor,
        };
        rustix::io::ioctl_fionbio(&adapter, true).map_err(system("set up polling"))?;
        Ok(adapter)
    }

    pub fn context(&self) -> *mut ibv_context {
        self.anchor.context()
    }

    pub fn channel(&self) -> *mut ibv_comp_channel {
        self.channel.get()
    }

    fn port(&self, port: u8) -> Result<ibv_port_attr, Error> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: `self.anchor` keeps the context open, and `attributes` is a writable local.
        let result =
            unsafe { (self.library.ibv_query_port)(self.context(), port, &mut attributes) };
        check(result, "query the port").map(|()| attributes)
    }

    pub fn is_up(&self, port: u8) -> bool {
        self.port(port).is_ok_and(|port| matches!(port.state, IBV_PORT_ACTIVE | PORT_ACTIVE_DEFER))
    }

    pub fn is_infiniband(&self, port: u8) -> Result<bool, Error> {
        Ok(u32::from(self.port(port)?.link_layer) != IBV_LINK_LAYER_ETHERNET)
    }

    /// The settings that a connection on this port can have.
    pub fn fit(&self, config: &Config, port: u8) -> Result<Config, Error> {
        limits::fit(*config, &self.attributes, &self.port(port)?)
            .map_err(|why| Error::Unsuitable(self.name.clone(), why))
    }

    /// Takes the next completion event without waiting, and returns its connection's token.
    pub fn next(&mut self) -> Result<Option<Token>, Error> {
        let (mut cq, mut token) = (null_mut(), null_mut());
        // SAFETY: `self` owns the completion channel, and `cq` and `token` are writable locals.
        let got = unsafe { (self.library.ibv_get_cq_event)(self.channel(), &mut cq, &mut token) };
        match check(got, "read a completion event") {
            Err(Error::System(_, error)) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(None);
            }
            result => result?,
        }
        // SAFETY: `cq` came from the event just read. The kernel discards the events of a destroyed
        // completion queue, and only this host destroys these queues, so it still exists.
        unsafe { (self.library.ibv_ack_cq_events)(cq, 1) };
        Ok(Some(Token(token.addr())))
    }

    /// Soft-RoCE's removal waits until every process has closed the device, and librdmacm has no
    /// call that does so. So the context's descriptors are pointed at /dev/null. They are not
    /// closed, because the library may still close them itself.
    fn release_descriptors(&self) {
        let Ok(dev_null) = std::fs::File::open("/dev/null") else { return };
        let context = self.context();
        // SAFETY: `self.anchor` keeps the context open, so it can be read and its descriptors are
        // still its own. `dup3` leaves them open, so the library's later calls on them fail, as
        // they do when the kernel removes a card.
        unsafe {
            for fd in [(*context).cmd_fd, (*context).async_fd].into_iter().filter(|fd| *fd >= 0) {
                libc::dup3(dev_null.as_raw_fd(), fd, libc::O_CLOEXEC);
            }
        }
    }
}

impl AsFd for Adapter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor belongs to the completion channel, which `self` owns, so it stays
        // open while `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw((*self.channel()).fd) }
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        // SAFETY: this is the only place that drops `self.channel`, and nothing below uses it.
        unsafe { ManuallyDrop::drop(&mut self.channel) };
        let context = self.context().addr();
        let mut open = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter().position(|open| *open == context).map(|ours| open.swap_remove(ours));
        // Another host needs the descriptors until it has destroyed its own queues.
        if self.removed && !open.contains(&context) {
            self.release_descriptors();
        }
    }
}
