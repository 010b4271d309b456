//! When the RDMA listener of Linux's NFS server may be added.
//!
//! The kernel accepts the listener at any time. But `rpc.nfsd` sets up its sockets only if there is
//! no listener yet, so one that is added before the threads leaves a server without TCP.
//!
//! The host makes an [`Observation`], passes it to [`Enabler::next`], takes the [`Step`], and starts
//! again, until the step is [`Step::Done`].
//!
//! The kernel has no conditional write, so nfsd can stop between an observation and the write that
//! it allowed. Only the order of services can prevent that. The next observation shows it, and it is
//! reported as [`Refusal::RdmaOnly`] or [`Refusal::Interrupted`]. No step undoes it: the only way is
//! to stop nfsd, which somebody may have started again by then.

/// An nfsd that restarts at every write must not keep a run busy.
const MAX_WRITES: u8 = 3;

/// How far nfsd has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Server {
    /// Its control files are not there.
    #[default]
    Absent,
    /// It has no threads.
    Stopped,
    /// It has threads.
    Running,
}

/// How far the best RDMA device has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Hardware {
    /// There is none.
    #[default]
    Absent,
    /// None of its ports is active.
    Down,
    /// A port is active.
    Active,
}

/// What the host has seen since the last step.
///
/// The facts need not be of one instant. Read the three about listeners together, and `server`
/// last, so that it is as fresh as it can be when the write comes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Observation {
    /// The time to wait is over.
    pub expired: bool,
    /// The machine is shutting down, or the run was told to stop.
    pub stopping: bool,
    /// The kernel's RDMA transport is loaded.
    pub module: bool,
    /// The RDMA devices.
    pub hardware: Hardware,
    /// nfsd has an RDMA listener on the wanted port.
    pub listening: bool,
    /// It has an RDMA listener on any port.
    pub rdma: bool,
    /// It has a TCP or UDP listener.
    pub sockets: bool,
    /// Its threads.
    pub server: Server,
}

impl Observation {
    /// Whether every listener is an RDMA one, which is what an early write leaves.
    pub fn is_rdma_only(&self) -> bool {
        self.rdma && !self.sockets
    }
}

/// What the administrator has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Policy {
    /// Change nothing, and end where the first change would be.
    pub dry_run: bool,
    /// TCP is turned off on purpose, so an RDMA-only server is no fault.
    pub without_tcp: bool,
}

/// What the host does before it observes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Let a little time pass.
    Wait,
    /// Try to load the kernel's RDMA transport.
    LoadModule,
    /// Add the listener at once. If the kernel refuses, call [`Enabler::write_failed`].
    Write,
    /// The run is over.
    Done(Result<Outcome, Refusal>),
}

/// How a run succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The listener was added, and read back.
    Enabled,
    /// It was there already.
    AlreadyEnabled,
    /// In a dry run: everything is ready for it.
    WouldEnable,
}

/// Why a run failed. Only the last two can follow a write that the kernel accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// The time ran out with nfsd or the hardware in this state.
    NotReady(Server, Hardware),
    /// The machine is shutting down, or the run was told to stop.
    Stopping,
    /// The transport could not be loaded.
    NoModule,
    /// The kernel refused the write.
    WriteFailed,
    /// nfsd has only RDMA listeners. It serves no TCP, or will not once it is started.
    RdmaOnly(Server),
    /// The listener was written, but was not then seen on a running server.
    Interrupted,
}

/// One attempt to add the listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Enabler {
    policy: Policy,
    load_tried: bool,
    /// The writes that the kernel accepted.
    writes: u8,
    write_failed: bool,
}

impl Enabler {
    /// Starts a run.
    pub const fn new(policy: Policy) -> Self {
        Self { policy, load_tried: false, writes: 0, write_failed: false }
    }

    /// Tells that the kernel refused the last [`Step::Write`].
    pub fn write_failed(&mut self) {
        self.write_failed = true;
        self.writes = self.writes.saturating_sub(1);
    }

    /// Decides on the next step. It is never [`Step::Wait`] once the time is over, and a run has one
    /// load and three writes at most, so every run ends.
    pub fn next(&mut self, seen: &Observation) -> Step {
        if seen.is_rdma_only() && !self.policy.without_tcp {
            return Step::Done(Err(Refusal::RdmaOnly(seen.server)));
        }
        let (written, running) = (self.writes > 0, seen.server == Server::Running);
        // A listener outlives its device, and takes up the next, so a late loss is no failure.
        if written && running && seen.listening {
            return Step::Done(Ok(Outcome::Enabled));
        }
        let ready = running && seen.hardware == Hardware::Active;
        // This comes before a failed write, whose cause may be another run that was quicker.
        if ready && seen.listening {
            return Step::Done(Ok(Outcome::AlreadyEnabled));
        }
        if self.write_failed {
            return self.refuse(Refusal::WriteFailed);
        }
        if seen.stopping {
            return self.refuse(Refusal::Stopping);
        }
        if written && (seen.expired || self.writes >= MAX_WRITES) {
            return self.refuse(Refusal::Interrupted);
        }
        match (ready, seen.expired) {
            (true, _) => self.change(seen.module),
            (false, true) => self.refuse(Refusal::NotReady(seen.server, seen.hardware)),
            (false, false) => Step::Wait,
        }
    }

    /// Loading takes long, so the write waits for an observation that follows it.
    fn change(&mut self, module: bool) -> Step {
        if self.policy.dry_run {
            Step::Done(Ok(Outcome::WouldEnable))
        } else if module {
            self.writes = self.writes.saturating_add(1);
            Step::Write
        } else if core::mem::replace(&mut self.load_tried, true) {
            self.refuse(Refusal::NoModule)
        } else {
            Step::LoadModule
        }
    }

    /// The other refusals say that nfsd is untouched, which is not so after a write.
    fn refuse(&self, refusal: Refusal) -> Step {
        Step::Done(Err(if self.writes > 0 { Refusal::Interrupted } else { refusal }))
    }
}
