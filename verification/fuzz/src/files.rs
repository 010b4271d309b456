//! The file client, whose replies are a real server's with damage done to them.

use crate::Reached;
use crate::input::Input;
use nfsrdma_core::Instant;
use nfsrdma_core::rpc::message::{CallHeader, Procedure};
use nfsrdma_core::rpc::{Binding, CallFailure, Direct, SendError};
use nfsrdma_files::*;
use nfsrdma_model_server::{Node, ROOT, Server};
use std::collections::VecDeque;
use std::time::Duration;

/// Each request has a buffer of this length, at its ID times that.
const BUFFER: usize = 3000;
const REQUESTS: usize = 4;
const PATIENCE: u64 = 20;

/// The outstanding calls, whole, and where each one's data may be placed.
#[derive(Default)]
struct Calls(VecDeque<(Vec<u8>, Option<Buffer>)>);

impl Transport for Calls {
    fn call(&mut self, call: &[u8], direct: &Direct) -> Result<(), SendError> {
        let header = CallHeader::parse(call).expect("a call has a header");
        let plan = FilesBinding.plan(header.procedure, &call[header.len..]);
        assert_eq!(plan.result, direct.result.map(|room| room.len));
        assert_eq!(plan.argument.map(|at| header.len + at + 4), direct.argument.map(|(at, _)| at));
        let data =
            vec![0; direct.argument.map_or(0, |(_, data)| data.len.next_multiple_of(4) as usize)];
        self.0.push_back(([call, &data].concat(), direct.result));
        Ok(())
    }

    fn reset(&mut self) {
        self.0.clear();
    }

    fn max_reply(&self) -> u32 {
        996
    }
}

struct Run {
    client: Client<Vec<Slot>>,
    calls: Calls,
    server: Server,
    seconds: u64,
    memory: Vec<u8>,
    /// For each ID that is pending: whether it is a listing.
    pending: [Option<bool>; REQUESTS],
}

impl Run {
    fn now(&self) -> Instant {
        Instant::from_nanos(self.seconds * 1_000_000_000)
    }

    fn submit(&mut self, input: &mut Input<'_>) {
        let Some(id) = self.pending.iter().position(Option::is_none) else { return };
        let (directory, file) = (&Handle::ROOT, &Handle::new(&1u64.to_be_bytes()).unwrap());
        let buffer = Buffer { location: (id * BUFFER) as u64, len: input.below(BUFFER) as u32 };
        let (name, offset) =
            (input.pick(&[&b"file"[..], b"new", b"other"]), input.below(4000) as u64);
        let request = match input.below(10) {
            0 => Request::Lookup { from: directory, path: input.pick(&[b"", b"file", b"../file"]) },
            1 => Request::List { directory, cursor: Cursor::default(), buffer },
            2 => Request::Create { directory, name, mode: 0o600, exclusive: input.one_in(2) },
            3 => Request::MakeDirectory { directory, name, mode: 0o700 },
            4 => Request::Read { file, offset, buffer },
            5 => Request::Write { file, offset, data: buffer },
            6 => Request::Commit { file },
            7 => Request::SetAttributes { file, size: Some(offset), mode: None },
            8 => Request::Rename { from: (directory, name), to: (directory, b"other") },
            _ => Request::Remove { directory, name },
        };
        if self.client.submit(id as u64, &request).is_ok() {
            self.pending[id] = Some(matches!(request, Request::List { .. }));
        }
    }

    fn answer(&mut self, input: &mut Input<'_>, reached: &mut Reached) {
        let Some((call, room)) = self.calls.0.pop_front() else { return };
        let mut reply = self.server.answer(&call);
        let mut placed = None;
        let compound = Procedure { program: 100_003, version: 4, number: 1 };
        if let Some(at) =
            room.and(FilesBinding.result(compound, &reply[24..], 0)).filter(|_| input.one_in(2))
        {
            placed = Some(u32::from_be_bytes(reply[24 + at..][..4].try_into().unwrap()) as usize);
            reply.truncate(24 + at + 4);
            reached.note("data placed");
        }
        match input.below(12) {
            9 | 10 => input.damage(&mut reply),
            11 => {
                let (kept, len) = (input.below(reply.len()), input.below(200));
                reply.splice(kept.., input.bytes(len).iter().copied());
            }
            _ => {}
        }
        FilesBinding.result(compound, reply.get(24..).unwrap_or_default(), 0);
        // The engine ends a call whose reply has another XID, or is none.
        if reply.len() < 8 || reply[..4] != call[..4] || reply[4..8] != [0, 0, 0, 1] {
            let xid = u32::from_be_bytes(call[..4].try_into().unwrap());
            return self.client.on_failure(xid, CallFailure::BadReply);
        }
        if let Some(Delivery { data, location, .. }) =
            self.client.on_reply(self.now(), &reply, placed)
        {
            let (id, offset) = (location as usize / BUFFER, location as usize % BUFFER);
            assert!(self.pending[id].is_some() && offset + data.len() < BUFFER);
            self.memory[location as usize..][..data.len()].copy_from_slice(data);
            reached.note("data delivered");
        }
    }

    fn drive(&mut self, reached: &mut Reached) {
        self.client.drive(self.now(), &mut self.calls);
        assert!(self.client.deadline().is_none_or(|deadline| deadline > self.now()));
        while let Some(Completion { id, result, .. }) = self.client.poll() {
            let is_listing = self.pending[id as usize].take().expect("a request completes once");
            reached.note(match result {
                Ok(_) => "success",
                Err(Error::BadReply) => "bad reply",
                Err(Error::Status(_)) => "status",
                Err(Error::TimedOut(_)) => "timed out",
                Err(Error::MayHaveRun) => "may have run",
                Err(_) => "other failure",
            });
            let len = result.map_or(0, |outcome| outcome.len as usize);
            let data = &self.memory[id as usize * BUFFER..][..BUFFER][..len];
            for Entry { name, .. } in Entries::new(if is_listing { data } else { &[] }) {
                assert!(!matches!(name, b"" | b"." | b"..") && !name.contains(&b'/'));
                reached.note("entry");
            }
        }
    }
}

pub fn run(bytes: &[u8], reached: &mut Reached) {
    let mut config = Config::new(b"fuzz", 1);
    (config.max_transfer, config.patience) = (1024, Duration::from_secs(PATIENCE));
    config.call_timeout = Duration::from_secs(7);
    let mut server = Server::new(1);
    server.add(ROOT, "file", Node::file(&[7; 5000]));
    server.is_strict = false;
    let mut run = Run {
        client: Client::new(&config, vec![Slot::default(); REQUESTS + 1]).unwrap(),
        calls: Calls::default(),
        server,
        seconds: 0,
        memory: vec![0; REQUESTS * BUFFER],
        pending: [None; _],
    };
    let mut input = Input(bytes);
    while !input.is_empty() {
        match input.below(32) {
            0..22 => run.answer(&mut input, reached),
            22..28 => run.submit(&mut input),
            28 => {
                run.calls.reset();
                run.client.on_connection_lost();
            }
            29 if input.one_in(4) => run.client.cancel(&mut run.calls),
            29 => run.server.restart(),
            _ => run.seconds += input.below(9) as u64,
        }
        run.drive(reached);
    }
    run.seconds += PATIENCE;
    run.drive(reached);
    assert_eq!(run.pending, [None; REQUESTS]);
}
