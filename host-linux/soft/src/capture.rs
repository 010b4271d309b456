//! Records packets in a pcap file.

use crate::Error;
use nfsrdma_core::wire::{Envelope, ip};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::{DataLink, PcapError};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The IP and UDP headers are rebuilt, since the socket hides them. So a received packet's IPv4
/// identification is a guess, and its ICRC may not check against the file.
pub(crate) struct Capture {
    path: PathBuf,
    file: File,
    packet: Vec<u8>,
    /// Records since the last flush.
    pending: Option<PcapWriter<Vec<u8>>>,
    header_written: bool,
}

const FILE_HEADER_LEN: usize = 24;

impl Capture {
    /// Only the owner can read the file, as it holds keys and data.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.map_err(|error| Error::Capture(path.into(), error))?;
        let mut capture = Self {
            path: path.into(),
            file,
            packet: Vec::new(),
            pending: None,
            header_written: false,
        };
        capture.pending = writer();
        capture.flush()?;
        Ok(capture)
    }

    pub fn record(&mut self, envelope: &Envelope, datagram: &[u8]) {
        self.packet.resize(ip::MAX_HEADERS, 0);
        let Some(len) = envelope.write(datagram.len(), &mut self.packet) else { return };
        self.packet.truncate(len);
        self.packet.extend_from_slice(datagram);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.pending = self.pending.take().or_else(writer);
        if let Some(pending) = &mut self.pending {
            // Writing to memory fails only for a packet above the snap length, and none can be.
            let _: Result<_, PcapError> = pending.write_packet(&PcapPacket::new(
                time,
                self.packet.len() as u32,
                &self.packet,
            ));
        }
    }

    /// Writes whole records, so that the file can be read at any time.
    pub fn flush(&mut self) -> Result<(), Error> {
        let Some(bytes) = self.pending.take().map(PcapWriter::into_writer) else { return Ok(()) };
        let skip =
            if std::mem::replace(&mut self.header_written, true) { FILE_HEADER_LEN } else { 0 };
        self.file
            .write_all(&bytes[skip..])
            .map_err(|error: io::Error| Error::Capture(self.path.clone(), error))
    }
}

fn writer() -> Option<PcapWriter<Vec<u8>>> {
    let header = PcapHeader { datalink: DataLink::RAW, snaplen: 1 << 17, ..PcapHeader::default() };
    PcapWriter::with_header(Vec::new(), header).ok()
}
