//! A packet I/O layer that records packets in a pcap file.

use crate::Error;
use crate::packet_io::{Deliver, GsoBatch, PacketIo, Received, SendStats, split_gro};
use nfsrdma_core::wire::{Envelope, MAX_IP_HEADERS};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriteError, PcapWriter};
use std::fs::File;
use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Records every packet that `inner` takes or delivers.
///
/// The IP and UDP headers are rebuilt, since a UDP socket hides them. So a received packet's IPv4
/// identification is a guess, and its ICRC may not check against the file.
pub(crate) struct Capture {
    inner: Box<dyn PacketIo>,
    file: PcapFile,
}

impl Capture {
    pub fn create(path: &Path, inner: Box<dyn PacketIo>) -> Result<Self, Error> {
        Ok(Self { inner, file: PcapFile::create(path)? })
    }
}

impl PacketIo for Capture {
    fn address(&self) -> SocketAddr {
        self.inner.address()
    }

    fn supports_gso(&self) -> bool {
        self.inner.supports_gso()
    }

    fn send(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        overdue: bool,
        stats: &mut SendStats,
    ) -> usize {
        let taken = self.inner.send(buffer, batches, overdue, stats);
        for batch in &batches[..taken] {
            for (ident, packet) in (0..).zip(batch.packets(buffer)) {
                self.file.record(&batch.route.envelope(ident), packet);
            }
        }
        self.file.flush();
        taken
    }

    fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<Received> {
        let received = self.inner.receive(budget, &mut |first, packets, segment_size| {
            for (envelope, packet) in split_gro(first, packets, segment_size) {
                self.file.record(&envelope, packet);
            }
            deliver(first, packets, segment_size);
        });
        self.file.flush();
        received
    }

    fn timeout(&self) -> Option<Duration> {
        self.inner.timeout()
    }

    fn has_unsent(&self) -> bool {
        self.inner.has_unsent()
    }
}

impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

struct PcapFile {
    path: PathBuf,
    /// `None` after a write has failed: a full disk ends the capture, but not the traffic.
    writer: Option<PcapWriter<BufWriter<File>>>,
    /// Where each packet is joined to its IP and UDP headers.
    scratch: Vec<u8>,
}

/// Unwraps the operating system's error, whose text the library's own error leaves out.
fn describe(path: &Path, error: &PcapWriteError) -> Error {
    let cause = std::error::Error::source(error).map_or(error.to_string(), ToString::to_string);
    Error::Capture(path.into(), io::Error::other(cause))
}

impl PcapFile {
    /// Only its owner can read a new file, because it holds R_Keys and payloads.
    fn create(path: &Path) -> Result<Self, Error> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.map_err(|error| Error::Capture(path.into(), error))?;
        let header =
            PcapHeader { datalink: DataLink::RAW, snaplen: 1 << 17, ..PcapHeader::default() };
        let writer = PcapWriter::with_header(BufWriter::with_capacity(1 << 16, file), header)
            .and_then(|mut writer| writer.flush().map(|()| writer))
            .map_err(|error| describe(path, &error))?;
        Ok(Self { path: path.into(), writer: Some(writer), scratch: Vec::new() })
    }

    fn record(&mut self, envelope: &Envelope, payload: &[u8]) {
        let Some(writer) = &mut self.writer else { return };
        self.scratch.resize(MAX_IP_HEADERS, 0);
        let Some(len) = envelope.write(payload.len(), &mut self.scratch) else { return };
        self.scratch.truncate(len);
        self.scratch.extend_from_slice(payload);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if let Ok(packet) = PcapPacket::new(time, self.scratch.len() as u32, &self.scratch[..])
            && let Err(error) = writer.write_packet(&packet)
        {
            self.stop(&error);
        }
    }

    /// Writes what has been recorded, so that the file can be read while the device runs.
    fn flush(&mut self) {
        if let Some(Err(error)) = self.writer.as_mut().map(PcapWriter::flush) {
            self.stop(&error);
        }
    }

    fn stop(&mut self, error: &PcapWriteError) {
        tracing::error!("{}; the capture stops here", describe(&self.path, error));
        self.writer = None;
    }
}
