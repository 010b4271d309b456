//! virtio-net on MMIO, as a card for smoltcp.

use core::ptr::{NonNull, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicUsize, Ordering};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::Instant;
use static_cell::ConstStaticCell;
use virtio_drivers::device::net::VirtIONetRaw;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

/// Where microvm has its eight transports, when it has no ACPI.
const TRANSPORTS: usize = 0xFEB0_0000;
const TRANSPORT_LEN: usize = 512;
const QUEUE: usize = 256;
/// A frame, without its checksum.
const FRAME: usize = 1514;
/// Enough for the rings of both queues.
const DMA_PAGES: usize = 8;

/// Room for virtio's header and a frame.
type Buffer = [u8; 1536];
type Driver = VirtIONetRaw<Identity, MmioTransport<'static>, QUEUE>;

/// Virtual and physical addresses are the same.
struct Identity;

#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "the driver reaches it by its address")] [u8; PAGE_SIZE]);

// SAFETY: each allocation is of zeroed and aligned pages that are never given out again, and every
// address that the driver has is mapped to itself.
unsafe impl Hal for Identity {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        static mut PAGES: [Page; DMA_PAGES] = [const { Page([0; _]) }; _];
        static USED: AtomicUsize = AtomicUsize::new(0);
        let first = USED.fetch_add(pages, Ordering::Relaxed);
        let start = NonNull::new((&raw mut PAGES).cast::<Page>().wrapping_add(first));
        match start.filter(|_| first + pages <= DMA_PAGES) {
            Some(start) => (start.expose_provenance().get() as u64, start.cast()),
            None => (0, NonNull::dangling()),
        }
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(with_exposed_provenance_mut(address as usize)).expect("no device is at 0")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.cast::<u8>().expose_provenance().get() as u64
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}

pub struct Card {
    driver: Driver,
    /// The posted receive buffers, by their tokens.
    posted: [Option<&'static mut Buffer>; QUEUE],
    /// The buffer of the latest frame, which is posted again when the next is asked for.
    lent: Option<&'static mut Buffer>,
}

impl Card {
    /// Finds the first network card. It hands out statics, so it can be called only once.
    pub fn start() -> Option<Self> {
        static BUFFERS: ConstStaticCell<[Buffer; QUEUE]> = ConstStaticCell::new([[0; _]; _]);
        let transport = (0..8).find_map(|nth| {
            let header =
                NonNull::new(with_exposed_provenance_mut(TRANSPORTS + nth * TRANSPORT_LEN))?;
            // SAFETY: microvm has a transport's registers there, mapped uncached, and nothing else uses them.
            let transport = unsafe { MmioTransport::new(header, TRANSPORT_LEN) }.ok()?;
            (transport.device_type() == DeviceType::Network).then_some(transport)
        })?;
        let mut card =
            Self { driver: Driver::new(transport).ok()?, posted: [const { None }; _], lent: None };
        BUFFERS.take().iter_mut().try_for_each(|buffer| card.post(buffer))?;
        Some(card)
    }

    pub fn mac(&self) -> [u8; 6] {
        self.driver.mac_address()
    }

    /// It also lowers the interrupt line, so that the next frame raises it.
    pub fn has_frame(&mut self) -> bool {
        self.driver.ack_interrupt();
        self.driver.poll_receive().is_some()
    }

    fn post(&mut self, buffer: &'static mut Buffer) -> Option<()> {
        // SAFETY: the buffer is static, and stays in `posted` untouched until its receive has completed.
        let token = unsafe { self.driver.receive_begin(buffer) }.ok()?;
        *self.posted.get_mut(usize::from(token))? = Some(buffer);
        Some(())
    }
}

pub struct Received<'a>(&'a [u8]);
pub struct Outgoing<'a>(&'a mut Driver);

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let frame = &mut [0; FRAME][..len];
        let result = write(frame);
        // This waits until the card has taken it. A failure is a loss.
        self.0.send(frame).ok();
        result
    }
}

impl phy::Device for Card {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Outgoing<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Outgoing<'_>)> {
        if let Some(buffer) = self.lent.take() {
            self.post(buffer);
        }
        let token = self.driver.poll_receive()?;
        let buffer = self.lent.insert(self.posted.get_mut(usize::from(token))?.take()?);
        // SAFETY: it is the buffer that was posted with this token.
        let (header, len) = unsafe { self.driver.receive_complete(token, *buffer) }.ok()?;
        Some((Received(buffer.get(header..)?.get(..len)?), Outgoing(&mut self.driver)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(&mut self.driver))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = FRAME;
        capabilities
    }
}
