//! Taking samples, and appending them to the file.
//!
//! Records fill one of two buffers while the other is being written. Each write has its own offset, so
//! repeating it does no harm, and the next starts only when it is on stable storage. While the server is
//! away the buffer fills up. Further samples are then dropped, which shows as a gap in their numbers.

use crate::board::{host, stack};
use nfsrdma_core::Instant;
use nfsrdma_core::storage::Minimal;
use nfsrdma_core::wire::icrc::portable as crc32;
use nfsrdma_files::{Buffer, DeviceClient, Error, Handle, Request};

/// The file, in the root of the server's exports. For another directory, look that up first.
const NAME: &[u8] = b"samples.log";
const PERIOD_NANOS: u64 = 20_000_000;
/// The pause after the server has refused a request, as when its disk is full.
const RETRY_NANOS: u64 = 1_000_000_000;

/// A record is a line of two numbers in hexadecimal: the sample's, and its value.
const RECORD: usize = 16;
const BUFFER: usize = 64 * RECORD;
/// The two buffers are at the start of the device's memory.
pub const MEMORY: usize = 2 * BUFFER;

#[derive(Default)]
pub struct Log {
    samples: u32,
    next_sample: Instant,
    /// The start of the buffer that is being filled, and how far it is.
    filling: usize,
    filled: usize,
    /// The bytes in the other buffer that are not on stable storage yet.
    unwritten: usize,
    /// The file and its length, once it is open.
    file: Option<(Handle, u64)>,
    is_pending: bool,
    may_submit: Instant,
    /// How many bytes it has stored since it started, and their CRC-32.
    stored: (usize, u32),
}

/// QEMU's board has no sensor, so this reads the clock.
fn read_sensor() -> u32 {
    (crate::board::clock::nanos() / 1_000_000) as u32
}

fn write_hexadecimal(mut number: u32, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[number as usize & 15];
        number >>= 4;
    }
}

impl Log {
    pub fn deadline(&self) -> Instant {
        self.next_sample
    }

    #[inline(never)]
    pub fn step(&mut self, now: Instant, client: &mut DeviceClient<Minimal>, memory: &mut [u8]) {
        if now >= self.next_sample {
            self.next_sample = Instant::from_nanos(now.as_nanos() + PERIOD_NANOS);
            self.take_sample(memory);
        }
        if let Some(done) = client.poll() {
            self.is_pending = false;
            match (done.result, &mut self.file) {
                // A record that a loss of power has cut short is overwritten.
                (Ok(opened), None) => {
                    self.file =
                        Some((opened.handle, opened.attributes.size & !(RECORD as u64 - 1)));
                }
                (Ok(_), Some((_, len))) => {
                    *len += self.unwritten as u64;
                    self.on_stored(memory);
                }
                (Err(error), _) => self.on_failure(now, error),
            }
        }
        if !self.is_pending && now >= self.may_submit {
            self.submit(client, memory);
        }
    }

    fn take_sample(&mut self, memory: &mut [u8]) {
        if self.filled < BUFFER {
            let record = &mut memory[self.filling + self.filled..][..RECORD];
            write_hexadecimal(self.samples, &mut record[..7]);
            write_hexadecimal(read_sensor(), &mut record[8..15]);
            (record[7], record[15]) = (b' ', b'\n');
            self.filled += RECORD;
        }
        self.samples = self.samples.wrapping_add(1);
    }

    fn submit(&mut self, client: &mut DeviceClient<Minimal>, memory: &mut [u8]) {
        if self.unwritten == 0 {
            (self.unwritten, self.filled, self.filling) = (self.filled, 0, BUFFER - self.filling);
        }
        let data = Buffer { location: (BUFFER - self.filling) as u64, len: self.unwritten as u32 };
        let request = match &self.file {
            None => Request::Create {
                directory: &Handle::ROOT,
                name: NAME,
                mode: 0o644,
                exclusive: false,
            },
            Some(_) if data.len == 0 => return,
            Some((file, len)) => Request::Write { file, offset: *len, data },
        };
        self.is_pending = client.submit(memory, 0, &request).is_ok();
    }

    fn on_stored(&mut self, memory: &[u8]) {
        let data = &memory[BUFFER - self.filling..][..self.unwritten];
        let (before, crc) = self.stored;
        self.stored = (before.wrapping_add(data.len()), crc32(crc, data));
        self.unwritten = 0;
        if self.stored.0 / BUFFER != before / BUFFER {
            host::print_number("bytes stored: ", self.stored.0);
            host::print_number("their CRC-32: ", self.stored.1 as usize);
            host::print_number("most stack used: ", stack::most_used());
        }
    }

    /// The same records are written again later.
    fn on_failure(&mut self, now: Instant, error: Error) {
        self.may_submit = Instant::from_nanos(now.as_nanos() + RETRY_NANOS);
        match error {
            Error::Status(status) => {
                host::print_number("NFS status: ", status.0 as usize);
                // The file has been removed, so a new one is made.
                self.file.take_if(|_| status == nfsrdma_files::Status::STALE);
            }
            _ => host::print_line("the server does not answer"),
        }
    }
}
