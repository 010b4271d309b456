//! The job: it reads the input, and writes it to the output in capitals.

use crate::host::{Host, MTU, random};
use crate::machine::{now, say};
use crate::{Failed, fail};
use core::net::Ipv4Addr;
use nfsrdma_core::cm::Target;
use nfsrdma_core::rpc::{self, NFS_PORT};
use nfsrdma_core::storage::*;
use nfsrdma_core::wire::Route;
use nfsrdma_core::{ReceiveStorage, Sge};
use nfsrdma_files::*;

/// How many blocks are in flight. Each has a buffer, whose index is its requests' ID.
pub const DEPTH: usize = 8;
const BLOCK: usize = 64 << 10;
pub const MEMORY: usize = DEPTH * BLOCK + arena_len(DEPTH);

struct Files<'a> {
    host: &'a mut Host,
    client: DeviceClient<Static>,
}

impl Files<'_> {
    fn connect(host: &mut Host, server: Ipv4Addr) -> Result<Files<'_>, Failed> {
        let mut storage = ClientStorage::<Static>::default();
        storage.requests = lend![Slot; DEPTH + 1];
        storage.calls = lend![rpc::Slot; DEPTH];
        storage.completions = lend![CompletionSlot; 2 * DEPTH + 1];
        storage.queues.sends = lend![SendSlot; DEPTH + 1];
        storage.queues.send_sges = lend![Sge; DEPTH + 1];
        storage.queues.receives =
            ReceiveStorage { slots: lend![ReceiveSlot; DEPTH], sges: lend![Sge; DEPTH] };
        storage.queues.replay = lend![ReplaySlot; DEPTH];
        let target = Target::new(Route::new(host.address().into(), server.into()), NFS_PORT, MTU);
        let (owner, arena) = (host.mac(), (DEPTH * BLOCK) as u64);
        let config = Config::new(&owner, random()?);
        let client = DeviceClient::new(&mut host.device, &target, &config, storage, arena)?;
        Ok(Files { host, client })
    }

    /// Drives the client until `take` gives something. The client's patience bounds the wait.
    fn wait_for<T>(
        &mut self,
        take: impl Fn(&mut DeviceClient<Static>) -> Option<T>,
    ) -> Result<T, Failed> {
        loop {
            self.client.drive(now(), &mut self.host.device, self.host.memory);
            if let Some(taken) = take(&mut self.client) {
                return Ok(taken);
            }
            self.host.wait(self.client.deadline())?;
        }
    }

    fn submit(&mut self, id: usize, request: Request<'_>) -> Result<(), Failed> {
        Ok(self.client.submit(self.host.memory, id as u64, &request)?)
    }

    fn next(&mut self, what: &str) -> Result<(usize, Outcome), Failed> {
        let Completion { id, result, .. } = self.wait_for(DeviceClient::poll)?;
        result.map(|outcome| (id as usize, outcome)).map_err(|error| {
            match self.client.link_failure() {
                Some(cause) => fail(format_args!("{what}: {error}: {cause}")),
                None => fail(format_args!("{what}: {error}")),
            }
        })
    }

    fn run(&mut self, request: Request<'_>, what: &str) -> Result<Outcome, Failed> {
        self.submit(0, request)?;
        Ok(self.next(what)?.1)
    }

    /// Each buffer is read into and written from in turn.
    fn convert(&mut self, input: &Handle, output: &Handle, len: u64) -> Result<(), Failed> {
        let buffer = |nth: usize, len: u32| Buffer { location: (nth * BLOCK) as u64, len };
        let mut offsets = (0..len).step_by(BLOCK);
        // Where each busy buffer belongs in the files, and whether it is being written.
        let mut uses: [Option<(u64, bool)>; DEPTH] = [None; _];
        loop {
            for (nth, place) in uses.iter_mut().enumerate().filter(|(_, place)| place.is_none()) {
                let Some(offset) = offsets.next() else { break };
                self.submit(
                    nth,
                    Request::Read { file: input, offset, buffer: buffer(nth, BLOCK as u32) },
                )?;
                *place = Some((offset, false));
            }
            if uses.iter().all(Option::is_none) {
                return Ok(());
            }
            let (nth, Outcome { len, .. }) = self.next("moving the data")?;
            if let Some((offset, false)) = uses[nth].take() {
                self.host.memory[nth * BLOCK..][..len as usize].make_ascii_uppercase();
                self.submit(nth, Request::Write { file: output, offset, data: buffer(nth, len) })?;
                uses[nth] = Some((offset, true));
            }
        }
    }
}

pub fn run(host: &mut Host, server: Ipv4Addr, input: &str, output: &str) -> Result<(), Failed> {
    let mut files = Files::connect(host, server)?;
    let look_up = |path| Request::Lookup { from: &Handle::ROOT, path };
    let (folder, name) = output.rsplit_once('/').unwrap_or(("", output));
    let source = files.run(look_up(input.as_bytes()), input)?;
    let directory = &files.run(look_up(folder.as_bytes()), folder)?.handle;
    let create =
        Request::Create { directory, name: name.as_bytes(), mode: 0o644, exclusive: false };
    let (file, len) = (&files.run(create, output)?.handle, source.attributes.size);
    files.convert(&source.handle, file, len)?;
    files.run(Request::SetAttributes { file, size: Some(len), mode: None }, output)?;
    say(format_args!("bytes converted: {len}"));

    files.client.close();
    files.wait_for(|client| client.client().is_closed().then_some(()))?;
    files.client.destroy(&mut files.host.device, files.host.memory);
    Ok(())
}
