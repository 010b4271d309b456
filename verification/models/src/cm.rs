//! One connection from its REQ to time-wait, with either side free to end it in any state.
//!
//! The link may deliver any message that was ever sent, any number of times, or never.

use crate::devices::{self, Heap, envelope, route};
use crate::explore::{Run, System, Verdict, rule};
use nfsrdma_core::cm::{ConnectionEvent, Offer, State, Target};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::{Packet, Service, cm};
use nfsrdma_core::*;
use std::collections::BTreeSet;
use std::mem::replace;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

const PORT: u16 = 7;
const CLIENT: usize = 0;
const SERVER: usize = 1;

type Message = Arc<[u8]>;

/// A device with one queue pair.
#[derive(Clone, Hash)]
struct Node {
    device: Device<Heap>,
    qp: Qp,
}

impl Node {
    /// The queue pair is in INIT, where the connection manager takes it over.
    fn new(at: usize) -> Self {
        let storage = DeviceStorage::allocate(&ObjectCounts::each(1));
        let mut device = Device::new(&devices::config(at), storage);
        let pd = device.create_pd().unwrap();
        let cq = device.create_cq(&mut Heap::allocate(1), Overflow::Wait).unwrap();
        let config = qp::Config::new(Service::Rc, pd, cq);
        let qp = device.create_qp(&config, &mut QpStorage::allocate(&Capacity::new(0, 0))).unwrap();
        device.modify_qp(qp, &Attributes::init(Access::REMOTE)).unwrap();
        Self { device, qp }
    }

    /// Takes the only slot for a connection with an attempt that has ended, and has no timer.
    fn fill_table(&mut self) -> Connection {
        let (device, target) = (&mut self.device, Target::new(route(SERVER), PORT, Mtu::M256));
        let occupant = device.connect(self.qp, &target, &Offer::default()).unwrap();
        device.modify_qp(self.qp, &Attributes::to(qp::State::Reset)).unwrap();
        device.modify_qp(self.qp, &Attributes::init(Access::REMOTE)).unwrap();
        device.transmit(Instant::ZERO, &mut [][..], &mut [0; 320], |_, _| 0).unwrap();
        while device.poll_event().is_some() {}
        occupant
    }
}

/// Each names the node that it happens to.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// It receives the nth of the messages that were ever sent to it.
    Deliver(usize, usize),
    /// Its clock jumps to its deadline, and it transmits one message.
    Timeout(usize),
    /// It transmits one message.
    Transmit(usize),
    Accept,
    Reject,
    Defer,
    /// The server releases the connection that fills its table.
    MakeRoom,
    Disconnect(usize),
    Release(usize),
}

#[derive(Clone, Default, Hash)]
struct Side {
    connection: Option<Connection>,
    /// Every message that has been sent to it.
    inbox: BTreeSet<Message>,
    /// It has a message to transmit.
    has_output: bool,
    /// The timeouts of its REQ or REP, which are at least the retries that it has used.
    timeouts: u8,
    established: bool,
    closed: bool,
    time_wait_ended: bool,
    released: bool,
}

#[derive(Clone, Copy, Hash)]
struct Bounds {
    retries: u8,
    report_time_wait: bool,
    /// Output is transmitted one message at a time, and may wait for one further call, arrival or
    /// timer. Otherwise it is drained after every action.
    drain_in_part: bool,
    /// Whose application may reject, disconnect and release.
    may_end: [bool; 2],
    /// The server's table is full at first, and its application may defer the request once.
    shortage: bool,
}

#[derive(Clone, Hash)]
struct Model {
    nodes: [Node; 2],
    sides: [Side; 2],
    listener: Listener,
    /// The connection that fills the server's table.
    occupant: Option<Connection>,
    may_defer: bool,
    bounds: Bounds,
}

impl Model {
    fn new(bounds: Bounds) -> Self {
        let mut nodes = [CLIENT, SERVER].map(Node::new);
        let listener = nodes[SERVER].device.listen(PORT, 1).unwrap();
        let occupant = bounds.shortage.then(|| nodes[SERVER].fill_table());
        let may_defer = bounds.shortage;
        let mut model =
            Self { nodes, sides: Default::default(), listener, occupant, may_defer, bounds };
        let mut target = Target::new(route(CLIENT), PORT, Mtu::M256);
        target.cm_retries = bounds.retries;
        let offer = model.offer();
        let client = &mut model.nodes[CLIENT];
        model.sides[CLIENT].connection = client.device.connect(client.qp, &target, &offer).ok();
        model.sides[CLIENT].has_output = true;
        model
    }

    fn offer(&self) -> Offer<'static> {
        let mut offer = Offer::default();
        offer.report_time_wait = self.bounds.report_time_wait;
        offer
    }

    fn state(&self, at: usize) -> Option<State> {
        Some(self.nodes[at].device.connection_info(self.sides[at].connection?).unwrap().state)
    }

    /// Whether it waits for the answer to its REQ or REP.
    fn is_setting_up(&self, at: usize) -> bool {
        matches!(self.state(at), Some(State::Connecting | State::Accepted))
    }

    /// A device's clock never goes back, so `Instant::ZERO` leaves it as it is.
    fn transmit(&mut self, at: usize, now: Instant) -> Option<Message> {
        let mut buffer = [0; 320];
        let sent = self.nodes[at].device.transmit(now, &mut [][..], &mut buffer, |_, _| 0);
        // The PSN of a CM message means nothing, and would make each retransmission a new message.
        buffer[9..12].fill(0);
        Some(buffer[..sent.unwrap()?.len].into())
    }

    fn receive(&mut self, at: usize, message: &[u8]) {
        self.nodes[at].device.receive(Instant::ZERO, &mut [][..], &envelope(at), message).ok();
    }

    fn deadline(&self, at: usize) -> Instant {
        self.nodes[at].device.deadline().unwrap_or(Instant::ZERO)
    }

    fn accept(&mut self) {
        let (offer, request) = (self.offer(), self.sides[SERVER].connection.unwrap());
        let server = &mut self.nodes[SERVER];
        server.device.accept(request, server.qp, &offer).unwrap();
    }

    fn defer(&mut self) {
        let device = &mut self.nodes[SERVER].device;
        device.defer(self.sides[SERVER].connection.take().unwrap()).unwrap();
        self.listener = device.listen(PORT, 1).unwrap();
        self.may_defer = false;
    }

    fn make_room(&mut self) {
        if let Some(occupant) = self.occupant.take() {
            self.nodes[SERVER].device.release(occupant).unwrap();
        }
    }

    /// Until the server has taken a request, it says nothing that would end the client's attempt.
    fn check_shortage(&self) -> Verdict {
        let is_mra = |message: &Message| {
            let mad = Packet::parse(message).unwrap().payload;
            cm::Message::parse(mad).unwrap().name() == "MRA"
        };
        let server = &self.sides[SERVER];
        let has_taken_one = server.connection.is_some() || server.released;
        rule(
            has_taken_one || self.sides[CLIENT].inbox.iter().all(is_mra),
            "a shortage gets no final answer",
        )
    }

    fn poll_events(&mut self, at: usize) -> Verdict {
        while let Some(event) = self.nodes[at].device.poll_event() {
            if let Event::Connection(connection, event) = event {
                self.on_event(at, connection, event)?;
            }
        }
        Ok(())
    }

    fn on_event(&mut self, at: usize, connection: Connection, event: ConnectionEvent) -> Verdict {
        let (side, device) = (&mut self.sides[at], &mut self.nodes[at].device);
        if let ConnectionEvent::Requested(_) = event {
            // This link can deliver a duplicate REQ after any time-wait, and so without end. The
            // listener is closed after the first, to keep the states finite.
            side.connection = Some(connection);
            return rule(device.unlisten(self.listener).is_ok(), "a request is reported once");
        }
        rule(side.connection == Some(connection), "no event follows the release")?;
        let seen = match event {
            ConnectionEvent::TimeWaitExit => {
                let due = self.bounds.report_time_wait && side.closed;
                rule(due, "time-wait is reported only on request, and after the end")?;
                &mut side.time_wait_ended
            }
            _ if side.closed => return Err("no other event follows the end"),
            ConnectionEvent::Established => &mut side.established,
            _ => &mut side.closed,
        };
        rule(!replace(seen, true), "an event comes once")
    }

    fn check_safety(&self, at: usize) -> Verdict {
        let (node, side) = (&self.nodes[at], &self.sides[at]);
        let will_act = node.device.deadline().is_some() || side.has_output;
        let info = node.device.qp_info(node.qp).unwrap();
        let in_rts = info.state == qp::State::Rts;
        let Some(connection) = side.connection else {
            let occupants = usize::from(at == SERVER && self.occupant.is_some());
            let is_freed = will_act || node.device.usage().connections == occupants;
            return rule(!in_rts && is_freed, "a released connection goes away");
        };
        let connection = node.device.connection_info(connection).unwrap();
        match connection.state {
            State::Closed => {
                let stopped = side.closed && !in_rts;
                rule(stopped, "a closed connection is reported, and its queue pair stopped")?;
                rule(
                    connection.disconnected || !side.established,
                    "an established connection ends as disconnected",
                )?;
                let in_time_wait = self.bounds.report_time_wait
                    && connection.disconnected
                    && !side.time_wait_ended;
                rule(will_act || !in_time_wait, "time-wait has a timer")
            }
            State::Established => {
                let peer = &self.nodes[1 - at];
                let ours = info.attributes;
                let theirs = peer.device.qp_info(peer.qp).unwrap().attributes;
                let agree = ours.peer == Some(peer.qp.number())
                    && (theirs.route.is_none() || ours.send_psn == theirs.receive_psn);
                rule(
                    side.established && in_rts && agree,
                    "an established connection is reported, and both ends agree",
                )
            }
            _ => rule(will_act, "a connection that waits has a timer"),
        }
    }

    /// Whether neither side has ended the attempt, and each that waits can still retransmit.
    fn attempt_has_retries(&self) -> bool {
        let goes_on = |at: usize| match self.state(at) {
            None => !self.sides[at].released,
            Some(State::Connecting | State::Accepted) => {
                self.sides[at].timeouts < self.bounds.retries
            }
            Some(state) => matches!(state, State::Requested | State::Established),
        };
        goes_on(CLIENT) && goes_on(SERVER)
    }

    /// Runs on a link that loses nothing, with a server that accepts, until both devices are idle.
    fn run_without_loss(&mut self) -> Verdict {
        for _ in 0..16 {
            let mut idle = true;
            for at in [CLIENT, SERVER] {
                if let Some(message) = self.transmit(at, Instant::ZERO) {
                    self.receive(1 - at, &message);
                    self.poll_events(1 - at)?;
                    idle = false;
                }
            }
            if self.state(SERVER) == Some(State::Requested) {
                self.accept();
            } else if idle {
                return Ok(());
            }
        }
        Err("two devices that lose nothing stop sending")
    }

    /// From here on the link loses nothing, though all that was sent before is lost. One more timeout
    /// on each side, in either order, must then be enough.
    fn check_liveness(&self) -> Verdict {
        if !self.attempt_has_retries() {
            return Ok(());
        }
        for order in [[CLIENT, SERVER], [SERVER, CLIENT]] {
            let mut future = self.clone();
            future.make_room();
            future.run_without_loss()?;
            for at in order {
                if future.is_setting_up(at)
                    && let Some(message) = future.transmit(at, future.deadline(at))
                {
                    future.receive(1 - at, &message);
                    future.poll_events(1 - at)?;
                    future.run_without_loss()?;
                }
            }
            rule(
                future.sides.iter().all(|side| side.established && !side.closed),
                "once the link stops losing, an attempt with retries left is established",
            )?;
        }
        Ok(())
    }

    /// Takes an action, and returns the node that it happened to.
    fn apply(&mut self, action: Action) -> usize {
        let at = match action {
            Action::Accept | Action::Reject | Action::Defer | Action::MakeRoom => SERVER,
            Action::Deliver(at, _)
            | Action::Timeout(at)
            | Action::Transmit(at)
            | Action::Disconnect(at)
            | Action::Release(at) => at,
        };
        let (side, device) = (&mut self.sides[at], &mut self.nodes[at].device);
        let must_drain =
            !self.bounds.drain_in_part || side.has_output && action != Action::Transmit(at);
        match action {
            Action::Deliver(_, nth) => {
                let message = side.inbox.iter().nth(nth).unwrap().clone();
                self.receive(at, &message);
            }
            Action::Timeout(_) => {
                side.timeouts = (side.timeouts + 1).min(self.bounds.retries);
                let message = self.transmit(at, self.deadline(at));
                self.sides[1 - at].inbox.extend(message);
            }
            Action::Transmit(_) => {
                let message = self.transmit(at, Instant::ZERO);
                self.sides[1 - at].inbox.extend(message);
            }
            Action::Accept => self.accept(),
            Action::Defer => self.defer(),
            Action::MakeRoom => self.make_room(),
            Action::Reject => device.reject(side.connection.unwrap(), &[]).unwrap(),
            Action::Disconnect(_) => device.disconnect(side.connection.unwrap()).unwrap(),
            Action::Release(_) => {
                side.released = true;
                device.release(side.connection.take().unwrap()).unwrap();
            }
        }
        while must_drain && let Some(message) = self.transmit(at, Instant::ZERO) {
            self.sides[1 - at].inbox.insert(message);
        }
        at
    }

    /// Brings the record of a side up to date with its device.
    fn observe(&mut self, at: usize) {
        // The count no longer matters, and resetting it merges states.
        if !self.is_setting_up(at) {
            self.sides[at].timeouts = 0;
        }
        let before = self.nodes[at].device.clone();
        self.sides[at].has_output = self.transmit(at, Instant::ZERO).is_some();
        if self.sides[at].has_output {
            self.nodes[at].device = before;
        }
    }
}

impl System for Model {
    type Action = Action;
    const PROPERTIES: &str = "Connection events come once and in order; established ends agree; a closed one has stopped its \
        queue pair;\na waiting one has a timer; a released one goes away; once the link stops losing, an attempt with \
        retries left is\nestablished; a shortage gets no final answer. A side may end it in any state:";

    fn actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        for (at, side) in self.sides.iter().enumerate() {
            // The nodes share only the link, which can delay any message. So little is lost, and many
            // states are saved, if one waits while the other has output.
            if self.sides[1 - at].has_output {
                continue;
            }
            actions.extend(side.has_output.then_some(Action::Transmit(at)));
            actions.extend((0..side.inbox.len()).map(|nth| Action::Deliver(at, nth)));
            actions.extend(self.nodes[at].device.deadline().map(|_| Action::Timeout(at)));
            if self.state(at) == Some(State::Requested) {
                actions.push(Action::Accept);
                actions.extend(self.bounds.may_end[at].then_some(Action::Reject));
                actions.extend(self.may_defer.then_some(Action::Defer));
            }
            if at == SERVER && self.occupant.is_some() {
                actions.push(Action::MakeRoom);
            }
            if side.connection.is_some() && self.bounds.may_end[at] {
                actions.extend([Action::Disconnect(at), Action::Release(at)]);
            }
        }
        actions
    }

    fn act(&mut self, action: Action) -> Verdict {
        let applied = catch_unwind(AssertUnwindSafe(|| self.apply(action)));
        let at = applied.map_err(|_| "the core's invariants hold")?;
        self.poll_events(at)?;
        self.observe(at);
        self.check_safety(CLIENT)?;
        self.check_safety(SERVER)?;
        self.check_shortage()?;
        self.check_liveness()
    }

    fn succeeded(&self) -> bool {
        let done =
            |side: &Side| side.closed && side.time_wait_ended == self.bounds.report_time_wait;
        self.sides.iter().all(|side| side.established && done(side))
    }
}

pub fn check(run: &mut Run) {
    let drained = Bounds {
        retries: 2,
        report_time_wait: false,
        drain_in_part: false,
        may_end: [true; 2],
        shortage: false,
    };
    let in_part = Bounds { retries: 1, drain_in_part: true, ..drained };
    for (name, bounds) in [
        ("cm with 2 retries", drained),
        (
            "cm with 0 retries, and time-wait reported",
            Bounds { retries: 0, report_time_wait: true, ..drained },
        ),
        (
            "cm with 1 retry, drained in part, ended by the client",
            Bounds { may_end: [true, false], ..in_part },
        ),
        (
            "cm with 1 retry, drained in part, ended by the server",
            Bounds { may_end: [false, true], ..in_part },
        ),
        (
            "cm with 2 retries, a full table and a deferral, ended by the client",
            Bounds { shortage: true, may_end: [true, false], ..drained },
        ),
    ] {
        run.check(name, Model::new(bounds));
    }
}
