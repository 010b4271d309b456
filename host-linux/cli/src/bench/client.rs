//! Runs one workload against the benchmark's server.

use super::program::{self, Operation, Outgoing};
use crate::failure::Failure;
use crate::latency::{Latency, Recorder};
use crate::threads::on_threads;
use nfsrdma_core::qp::WaitingFor;
use nfsrdma_rpc::{
    CallFailure, ConnectionId, Endpoint, EndpointEvent, Error, Message, OwnBuffers, Refusal,
    ReplyHeader, SendError,
};
use serde::Serialize;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// How long the server may go without answering anything, or moving any data.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// More packets than keepalives and their ACKs account for in that time.
const IDLE_PACKETS: u64 = 16;

pub struct Workload {
    pub name: &'static str,
    pub operation: Operation,
    pub bytes: usize,
    pub in_flight: usize,
}

#[derive(Serialize)]
pub struct Measurement {
    pub name: &'static str,
    #[serde(rename = "data_bytes")]
    pub bytes: usize,
    pub in_flight: usize,
    pub calls: u64,
    pub calls_per_second: f64,
    /// Data in both directions together.
    pub gigabits_per_second: f64,
    pub latency_us: Latency,
}

impl Measurement {
    /// Of clients that ran the workload at the same time.
    fn new(workload: &Workload, runs: &[(Recorder, Duration)]) -> Self {
        let &Workload { name, operation, bytes, in_flight } = workload;
        let mut times = Recorder::new();
        runs.iter().for_each(|(one, _)| times.add(one));
        let longest = runs.iter().map(|(_, took)| *took).max().unwrap_or_default();
        let calls_per_second = times.count() as f64 / longest.as_secs_f64();
        let moved =
            bytes * (usize::from(operation.sends_data()) + usize::from(operation.returns_data()));
        Self {
            name,
            bytes,
            in_flight: in_flight * runs.len(),
            calls: times.count(),
            calls_per_second,
            gigabits_per_second: calls_per_second * moved as f64 * 8e-9,
            latency_us: times.summary(),
        }
    }
}

/// Has every client run the workload at once, each on a thread of its own.
pub fn run_all(
    clients: &mut [Client],
    workload: &Workload,
    duration: Duration,
) -> Result<Measurement, Failure> {
    let running = AtomicUsize::new(clients.len());
    let runs = on_threads(clients.iter_mut(), |client| {
        let run = client.run(workload, duration);
        running.fetch_sub(1, Ordering::Relaxed);
        // A client that is done must go on answering its server, or it would look dead.
        while run.is_ok() && running.load(Ordering::Relaxed) > 0 {
            client.endpoint.wait(Some(Duration::from_millis(1)))?;
            client.endpoint.drive()?;
        }
        run
    })?;
    Ok(Measurement::new(workload, &runs))
}

pub struct Client {
    pub endpoint: Endpoint,
    pub id: ConnectionId,
    pub xid: u32,
}

/// When something was last seen to move, and how many packets had been received by then.
struct ProgressMark {
    time: Instant,
    packets: u64,
}

impl Client {
    fn progress_mark(&self) -> ProgressMark {
        ProgressMark {
            time: Instant::now(),
            packets: self.endpoint.device_counters().packets_received,
        }
    }

    /// Whether the lack of a reply is only due to a slow or congested path.
    fn is_only_slow(&self, since: &ProgressMark) -> bool {
        let wait = self.endpoint.waiting_for(self.id);
        self.progress_mark().packets - since.packets > IDLE_PACKETS
            || wait.is_some_and(|wait| wait.reason == WaitingFor::Congestion)
    }

    /// Data that may travel in a Read chunk is sent from where it lies, as an NFS client's is.
    fn send(&mut self, call: &Outgoing, operation: Operation) -> Result<(), SendError> {
        match (operation, call.parts()) {
            (Operation::Put, [head, ..]) => {
                let mut own = OwnBuffers::default().argument(head.len(), call.data().into());
                self.endpoint.call_direct(self.id, head, &mut own)
            }
            (_, [head, [], _]) => self.endpoint.call(self.id, head),
            (_, parts) => self.endpoint.call_vectored(self.id, &parts),
        }
    }

    /// Makes calls for `duration`, and at least one. Returns their latencies, and how long it took.
    fn run(
        &mut self,
        workload: &Workload,
        duration: Duration,
    ) -> Result<(Recorder, Duration), Failure> {
        let &Workload { operation, bytes, in_flight, .. } = workload;
        let mut times = Recorder::new();
        let mut outstanding = HashMap::new();
        let mut call = Outgoing::default();
        let start = Instant::now();
        let mut last_progress = self.progress_mark();
        loop {
            while let Some(event) = self.endpoint.next_event() {
                if let EndpointEvent::Ended(_, error) = event {
                    return Err(error.into());
                }
            }
            while let Some(xid) =
                self.endpoint.receive(self.id, |message| check(message, workload)).transpose()?
            {
                last_progress = self.progress_mark();
                if let Some(sent) = outstanding.remove(&xid) {
                    times.record(last_progress.time - sent);
                }
            }
            let more = start.elapsed() < duration || times.count() == 0;
            if !more && outstanding.is_empty() {
                break;
            }
            while more && outstanding.len() < in_flight {
                if call.is_empty() {
                    self.xid = self.xid.wrapping_add(1);
                    program::write_call(&mut call, self.xid, operation, bytes);
                }
                let sent = Instant::now();
                match self.send(&call, operation) {
                    Err(SendError::Busy) => break,
                    result => result.map_err(Error::from)?,
                }
                outstanding.insert(self.xid, sent);
                call.clear();
            }
            self.endpoint.flush();
            let left = REPLY_TIMEOUT.saturating_sub(last_progress.time.elapsed());
            if left.is_zero() {
                if !self.is_only_slow(&last_progress) {
                    return Err(self.endpoint.no_reply(self.id, REPLY_TIMEOUT).into());
                }
                last_progress = self.progress_mark();
            }
            self.endpoint.wait(Some(left))?;
            self.endpoint.drive()?;
        }
        Ok((times, start.elapsed()))
    }
}

/// Checks a reply, and returns its XID.
fn check(message: Message<'_>, workload: &Workload) -> Result<u32, Failure> {
    let damaged = |side| {
        Failure::Damaged(format!(
            "the {side} received wrong bytes in the {} workload",
            workload.name
        ))
    };
    let reply = match message {
        Message::Reply(reply) => reply,
        Message::Failed(_, failure) => return Err(Error::from(failure).into()),
        _ => &[],
    };
    let header = ReplyHeader::parse(reply).ok_or(Error::from(CallFailure::BadReply))?;
    match header.outcome {
        Ok(())
            if program::results_are_right(
                &reply[header.len..],
                header.xid,
                workload.operation,
                workload.bytes,
            ) =>
        {
            Ok(header.xid)
        }
        Ok(()) => Err(damaged("client")),
        Err(Refusal::GarbageArguments) => Err(damaged("server")),
        Err(refusal) => Err(Error::from(refusal).into()),
    }
}
