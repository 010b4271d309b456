//! One run of the listener's rule, among module, device, nfsd and shutdown events in any order.
//!
//! The rule is the real one. The kernel and `rpc.nfsd` are a model; the lab's `listener` scenario
//! checks its main points on real ones. Anything may happen between two reads of one observation,
//! and between an observation and its step.

use crate::explore::{Run, System, Verdict, rule};
use nfsrdma_core::listener::{
    Enabler, Hardware, Observation, Outcome, Policy, Refusal, Server, Step,
};

/// One load and three writes.
const MAX_CHANGES: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Module(bool),
    Device(Hardware),
    Mount,
    /// `rpc.nfsd` takes its next step.
    Start,
    Stop,
    /// Another careful run adds the listener.
    Rival,
    /// Somebody adds the listener with no check.
    Careless,
    Shutdown,
    Expire,
    /// The run makes its next read, or takes its step.
    Proceed,
    /// Its step fails.
    Fail,
}

/// What `rpc.nfsd` does next.
#[derive(Clone, Copy, Default, Hash, PartialEq)]
enum Starter {
    #[default]
    LookForListeners,
    AddSockets,
    StartThreads,
}

#[derive(Clone, Copy, Default, Hash)]
struct Machine {
    module: bool,
    hardware: Hardware,
    server: Server,
    starter: Starter,
    sockets: bool,
    rdma: bool,
    stopping: bool,
    expired: bool,
}

impl Machine {
    fn start(&mut self, without_tcp: bool) {
        self.starter = match self.starter {
            Starter::LookForListeners if self.sockets || self.rdma => Starter::StartThreads,
            Starter::LookForListeners => Starter::AddSockets,
            Starter::AddSockets => {
                *if without_tcp { &mut self.rdma } else { &mut self.sockets } = true;
                Starter::StartThreads
            }
            Starter::StartThreads => {
                // The kernel makes default sockets only if it has no listener at all.
                self.sockets |= !self.rdma;
                self.server = Server::Running;
                Starter::LookForListeners
            }
        };
    }

    fn is_ready(&self) -> bool {
        self.server == Server::Running && self.hardware == Hardware::Active && !self.stopping
    }
}

#[derive(Clone, Copy, Hash, PartialEq)]
enum Next {
    ReadSystem,
    ReadModule,
    ReadDevices,
    ReadListeners,
    ReadThreads,
    Take(Step),
}

#[derive(Clone, Copy, Hash, PartialEq)]
enum Order {
    /// As under the systemd unit: nfsd is not stopped while the run lasts.
    Kept,
    Free,
}

/// What the run has truly done and met.
#[derive(Clone, Copy, Default, Hash)]
struct Record {
    changes: u8,
    wrote: bool,
    /// Its write came while nfsd had no threads and no sockets, and nfsd has not been reset since.
    stranded: bool,
    /// The machine was ready at every moment of this observation.
    ready_throughout: bool,
}

#[derive(Clone, Hash)]
struct World {
    order: Order,
    policy: Policy,
    machine: Machine,
    enabler: Enabler,
    seen: Observation,
    next: Next,
    record: Record,
}

impl World {
    fn new(order: Order, policy: Policy) -> Self {
        let (machine, seen, record) = Default::default();
        let enabler = Enabler::new(policy);
        Self { order, policy, machine, enabler, seen, next: Next::ReadSystem, record }
    }

    fn proceed(&mut self, works: bool) -> Verdict {
        let (seen, machine) = (&mut self.seen, self.machine);
        self.next = match self.next {
            Next::ReadSystem => {
                (seen.expired, seen.stopping) = (machine.expired, machine.stopping);
                self.record.ready_throughout = true;
                Next::ReadModule
            }
            Next::ReadModule => {
                seen.module = machine.module;
                Next::ReadDevices
            }
            Next::ReadDevices => {
                seen.hardware = machine.hardware;
                Next::ReadListeners
            }
            Next::ReadListeners => {
                (seen.listening, seen.rdma) = (machine.rdma, machine.rdma);
                seen.sockets = machine.sockets;
                Next::ReadThreads
            }
            Next::ReadThreads => {
                seen.server = machine.server;
                let step = self.enabler.next(seen);
                self.judge(step)?;
                (self.seen, self.record.ready_throughout) = Default::default();
                Next::Take(step)
            }
            Next::Take(step) => {
                self.take(step, works)?;
                Next::ReadSystem
            }
        };
        Ok(())
    }

    fn take(&mut self, step: Step, works: bool) -> Verdict {
        let (machine, record) = (&mut self.machine, &mut self.record);
        match step {
            Step::LoadModule => machine.module |= works,
            Step::Write if works && !machine.rdma => {
                (machine.module, machine.rdma, record.wrote) = (true, true, true);
                let running = machine.server == Server::Running;
                record.stranded = !running && !machine.sockets;
                return rule(running || self.order == Order::Free, "a write finds threads");
            }
            Step::Write => self.enabler.write_failed(),
            Step::Wait | Step::Done(_) => {}
        }
        Ok(())
    }

    fn judge(&mut self, step: Step) -> Verdict {
        let (seen, record) = (self.seen, &mut self.record);
        match step {
            Step::Wait => {
                rule(!seen.expired && !seen.stopping, "no wait outlasts a deadline or a shutdown")?;
                rule(
                    !record.ready_throughout || record.wrote,
                    "a ready machine is not kept waiting",
                )
            }
            Step::LoadModule | Step::Write => {
                record.changes += 1;
                rule(record.changes <= MAX_CHANGES, "a run ends")?;
                rule(!self.policy.dry_run, "a dry run changes nothing")?;
                rule(!seen.stopping, "nothing is changed after a shutdown was seen")?;
                rule(seen.hardware == Hardware::Active, "a change follows an active port")?;
                rule(self.machine.server == Server::Running, "a change follows threads")?;
                rule(!seen.listening, "a listener that was seen is not written again")?;
                rule(seen.module == (step == Step::Write), "the module is loaded first, if need be")
            }
            Step::Done(result) => self.judge_end(result),
        }
    }

    fn judge_end(&self, result: Result<Outcome, Refusal>) -> Verdict {
        let (seen, record) = (self.seen, self.record);
        let tcp_lost = record.stranded && !self.machine.sockets && !self.policy.without_tcp;
        let warned = matches!(result, Err(Refusal::RdmaOnly(_)));
        rule(warned || !tcp_lost, "a write that came after nfsd stopped is reported")?;
        match result {
            Ok(Outcome::WouldEnable) => rule(self.policy.dry_run, "only a dry run ends undone"),
            Ok(outcome) => {
                rule(seen.listening && seen.server == Server::Running, "success is read back")?;
                rule(seen.sockets || self.policy.without_tcp, "success means that TCP is served")?;
                rule(record.wrote == (outcome == Outcome::Enabled), "success says who wrote")
            }
            Err(Refusal::RdmaOnly(_)) => {
                rule(seen.rdma && !seen.sockets && !self.policy.without_tcp, "no alarm is false")
            }
            Err(Refusal::Interrupted) => rule(record.wrote, "only a write is interrupted"),
            Err(refusal) => {
                let early = matches!(refusal, Refusal::NotReady(..));
                rule(
                    !early || seen.expired && !record.ready_throughout,
                    "no wait is given up wrongly",
                )?;
                rule(!record.wrote, "a plain refusal has left nfsd untouched")
            }
        }
    }
}

impl System for World {
    type Action = Action;
    const PROPERTIES: &str = "The listener is written only after threads and an active port were seen, and no \
        shutdown; success is read back;\nevery run ends; TCP is never lost while nfsd keeps running, and never unreported:";

    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let (machine, changing) = (self.machine, [Step::LoadModule, Step::Write].map(Next::Take));
        if matches!(self.next, Next::Take(Step::Done(_))) {
            return Vec::new();
        }
        let (mounted, running) =
            (machine.server != Server::Absent, machine.server == Server::Running);
        let possible = [
            (Module(true), true),
            (Module(false), !machine.rdma),
            (Mount, !mounted),
            (Start, mounted && !running),
            (Stop, mounted && self.order == Order::Free),
            (Rival, machine.is_ready()),
            (Careless, mounted),
            (Fail, changing.contains(&self.next)),
        ];
        let devices = [Hardware::Absent, Hardware::Down, Hardware::Active].map(Device);
        let possible = possible.into_iter().filter_map(|(action, can)| can.then_some(action));
        possible.chain(devices).chain([Shutdown, Expire, Proceed]).collect()
    }

    fn act(&mut self, action: Action) -> Verdict {
        let machine = &mut self.machine;
        match action {
            Action::Module(loaded) => machine.module = loaded,
            Action::Device(hardware) => machine.hardware = hardware,
            Action::Mount => machine.server = Server::Stopped,
            Action::Start => machine.start(self.policy.without_tcp),
            Action::Stop => {
                (machine.server, machine.sockets, machine.rdma) = (Server::Stopped, false, false);
                self.record.stranded = false;
            }
            Action::Rival | Action::Careless => (machine.module, machine.rdma) = (true, true),
            Action::Shutdown => machine.stopping = true,
            Action::Expire => machine.expired = true,
            Action::Proceed | Action::Fail => self.proceed(action == Action::Proceed)?,
        }
        self.record.ready_throughout &= self.machine.is_ready();
        Ok(())
    }

    /// With no order kept, the race must be reached: that shows both that it exists, and that the
    /// rule about reporting it was put to the test.
    fn succeeded(&self) -> bool {
        let Next::Take(Step::Done(result)) = self.next else { return false };
        match self.order {
            _ if self.policy.dry_run => result == Ok(Outcome::WouldEnable),
            Order::Kept => result == Ok(Outcome::Enabled),
            Order::Free => self.record.stranded && result.is_err(),
        }
    }
}

pub fn check(run: &mut Run) {
    let [plain, mut dry, mut without_tcp] = [Policy::default(); 3];
    (dry.dry_run, without_tcp.without_tcp) = (true, true);
    run.check("listener while nfsd is not stopped", World::new(Order::Kept, plain));
    run.check("listener while nfsd stops at any time", World::new(Order::Free, plain));
    run.check("listener in a dry run", World::new(Order::Free, dry));
    run.check("listener with TCP turned off", World::new(Order::Free, without_tcp));
}
