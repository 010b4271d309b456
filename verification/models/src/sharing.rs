//! Processes that join, leave and die on one shared UDP port, with the software device's own rule
//! for joining and a model of the kernel.
//!
//! A process that leaves or is killed closes its descriptors one at a time, in any order. One that
//! is stopped takes no action for a while, and so may leave a newcomer without an answer.

#[path = "../../../host-linux/soft/src/share/rule.rs"]
mod rule;

use crate::explore::{Run, System, Verdict, rule};
use rule::{Outcome, Step};
use std::collections::BTreeSet;

/// More steps than any process needs once nothing is in its way.
const STEPS_TO_JOIN: usize = 16;

/// Each is told apart by the process that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Descriptor {
    /// The listener that has the group's name.
    Name,
    /// A UDP socket: its maker, and its slot.
    Socket(u8, u8),
    /// The lock on a slot, in the ledger of a founder's group.
    Lock(u8, u8),
}

#[derive(Clone, Hash)]
struct Process {
    step: Step,
    /// The founder of the group that it holds.
    group: Option<u8>,
    descriptors: BTreeSet<Descriptor>,
    slot: Option<u8>,
    is_ending: bool,
}

#[derive(Clone, Hash)]
struct Machine {
    processes: Vec<Process>,
    slots: u8,
    /// The kernel's list of the port's sockets, in which the steering program names a position.
    list: Vec<Descriptor>,
    /// Whether a member has outlived the founder of its group.
    outlived: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Step(usize),
    /// It asks while every holder is stopped.
    AskInVain(usize),
    /// It leaves, or is killed.
    End(usize),
    Close(usize, Descriptor),
}

impl Machine {
    fn is_held(&self, descriptor: Descriptor) -> bool {
        self.processes.iter().any(|process| process.descriptors.contains(&descriptor))
    }

    /// `reuseport_detach_sock` moves the last socket into the place of one that closes for good.
    fn close(&mut self, nth: usize, descriptor: Descriptor) {
        self.processes[nth].descriptors.remove(&descriptor);
        if let Some(position) = self.list.iter().position(|bound| *bound == descriptor)
            && !self.is_held(descriptor)
        {
            self.list.swap_remove(position);
        }
    }

    fn close_all(&mut self, nth: usize) {
        for descriptor in self.processes[nth].descriptors.clone() {
            self.close(nth, descriptor);
        }
    }

    /// Binds the process's next socket, and returns how many it has.
    fn bind(&mut self, nth: usize) -> u8 {
        let descriptors = &mut self.processes[nth].descriptors;
        let count = descriptors.iter().filter(|one| matches!(one, Descriptor::Socket(..))).count();
        let socket = Descriptor::Socket(nth as u8, count as u8);
        descriptors.insert(socket);
        self.list.push(socket);
        count as u8 + 1
    }

    fn ask(&mut self, nth: usize) -> Outcome {
        let serves = |other: &&Process| other.step == Step::Holding && !other.is_ending;
        let Some(holder) = self.processes.iter().find(serves).cloned() else {
            return if self.is_held(Descriptor::Name) { Outcome::Busy } else { Outcome::Refused };
        };
        let passed = holder.descriptors.iter().filter(|one| !matches!(one, Descriptor::Lock(..)));
        self.processes[nth].descriptors.extend(passed);
        self.processes[nth].group = holder.group;
        Outcome::Done
    }

    fn take_slot(&mut self, nth: usize) {
        let Some(group) = self.processes[nth].group else { return };
        if let Some(slot) =
            (0..self.slots).find(|slot| !self.is_held(Descriptor::Lock(group, *slot)))
        {
            self.processes[nth].descriptors.insert(Descriptor::Lock(group, slot));
            self.processes[nth].slot = Some(slot);
        }
    }

    fn step(&mut self, nth: usize) {
        let step = self.processes[nth].step;
        let outcome = match step {
            Step::Ask => self.ask(nth),
            Step::TakeName if self.is_held(Descriptor::Name) => Outcome::Refused,
            Step::TakeName => {
                self.processes[nth].descriptors.insert(Descriptor::Name);
                Outcome::Done
            }
            // If the port is in use, it binds with SO_REUSEPORT to see whose the sockets are.
            Step::BindFirst => {
                self.bind(nth);
                if self.list.len() == 1 { Outcome::Done } else { Outcome::Busy }
            }
            Step::BindRest if self.bind(nth) < self.slots => return,
            Step::BindRest => {
                self.processes[nth].group = Some(nth as u8);
                Outcome::Done
            }
            Step::Retry => {
                self.close_all(nth);
                Outcome::Done
            }
            Step::Holding => return self.take_slot(nth),
            Step::GivenUp => return,
        };
        self.processes[nth].step = step.after(outcome);
    }

    fn members(&self) -> impl Iterator<Item = (u8, u8)> {
        let alive = self.processes.iter().filter(|process| !process.is_ending);
        alive.filter_map(|process| process.group.zip(process.slot))
    }

    /// Lets those that are ending close, and the others run.
    fn settled(&self) -> Self {
        let mut machine = self.clone();
        let (ending, alive): (Vec<_>, Vec<_>) =
            (0..self.processes.len()).partition(|nth| self.processes[*nth].is_ending);
        ending.into_iter().for_each(|nth| machine.close_all(nth));
        for nth in alive.iter().chain(&alive) {
            for _ in 0..STEPS_TO_JOIN {
                if machine.processes[*nth].slot.is_none() {
                    machine.step(*nth);
                }
            }
        }
        machine
    }
}

impl System for Machine {
    type Action = Action;
    const PROPERTIES: &'static str = "On a shared port, the kernel steers each member's packets to its own socket, and no two have one slot;\n\
        a newcomer gets in unless every slot is taken; when all have gone, nothing is bound:";

    fn actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        for (nth, process) in self.processes.iter().enumerate() {
            if process.is_ending {
                actions.extend(process.descriptors.iter().map(|one| Action::Close(nth, *one)));
                continue;
            }
            actions.push(Action::End(nth));
            actions.extend(process.slot.is_none().then_some(Action::Step(nth)));
            let may_wait = process.step == Step::Ask && self.is_held(Descriptor::Name);
            actions.extend(may_wait.then_some(Action::AskInVain(nth)));
        }
        actions
    }

    fn act(&mut self, action: Action) -> Verdict {
        match action {
            Action::Step(nth) => self.step(nth),
            Action::AskInVain(nth) => self.processes[nth].step = Step::Ask.after(Outcome::Busy),
            Action::End(nth) => {
                let descriptors = std::mem::take(&mut self.processes[nth].descriptors);
                self.processes[nth] = Process {
                    step: Step::GivenUp,
                    group: None,
                    descriptors,
                    slot: None,
                    is_ending: true,
                };
            }
            Action::Close(nth, descriptor) => self.close(nth, descriptor),
        }
        let is_gone = |founder: u8| {
            let founder = &self.processes[usize::from(founder)];
            founder.is_ending && founder.descriptors.is_empty()
        };
        let outlived = self.members().any(|(group, _)| is_gone(group));
        self.outlived = outlived;

        let is_steered = |(group, slot)| {
            self.list.get(usize::from(slot)) == Some(&Descriptor::Socket(group, slot))
        };
        rule(self.members().all(is_steered), "a member's packets go to its own socket")?;
        let slots = BTreeSet::from_iter(self.members().map(|(_, slot)| slot));
        rule(slots.len() == self.members().count(), "no two members have one slot")?;
        let settled = self.settled();
        let alive = self.processes.iter().filter(|process| !process.is_ending).count();
        rule(settled.members().count() == alive.min(self.slots.into()), "a newcomer gets in")?;
        let is_free = settled.list.is_empty() && !settled.is_held(Descriptor::Name);
        rule(alive > 0 || is_free, "when all have gone, nothing is bound")
    }

    fn succeeded(&self) -> bool {
        self.outlived
            && self.members().count() == usize::from(self.slots).min(self.processes.len() - 1)
    }
}

pub fn check(run: &mut Run) {
    for (processes, slots) in [(3, 3), (4, 2)] {
        let process = Process {
            step: Step::Ask,
            group: None,
            descriptors: BTreeSet::new(),
            slot: None,
            is_ending: false,
        };
        let machine = Machine {
            processes: vec![process; processes],
            slots,
            list: Vec::new(),
            outlived: false,
        };
        run.check(&format!("sharing among {processes} processes, with {slots} slots"), machine);
    }
}
