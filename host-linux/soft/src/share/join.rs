//! Getting hold of a group's sockets, from its holders or by founding it, in the steps of `rule`.

use super::group::{Answer, Group, SOCKETS, name, open_unix};
use super::ledger::{Ledger, Range};
use super::rule::{Outcome, Step};
use super::steering::steer_all_to;
use super::{NotJoined, Secret, bound};
use crate::Error;
use crate::socket::open_udp;
use rustix::process::{Uid, geteuid};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

/// How long a process tries to join, while others are in its way or do not answer.
pub(super) const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest pause before another attempt, in milliseconds.
const MAX_PAUSE: u64 = 64;
const BACKLOG: i32 = 4096;

/// Which group a process wants.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    /// The one that gets the packets for this address. If there is none it is founded, and the
    /// founder has this slot.
    Covering(SocketAddr, u8),
    /// The one at exactly this address, if there is one.
    Existing(SocketAddr),
}

/// A group, and whether this process has founded it.
pub(super) type Joined = (Group, bool);

struct Attempt {
    wanted: Wanted,
    address: SocketAddr,
    user: Uid,
    deadline: Instant,
    /// The limit of the next pause, in milliseconds.
    pause: u64,
    random: fastrand::Rng,
    /// Whether the latest question found a group, and got no answer.
    unanswered: bool,
    was_refused: bool,
    listener: Option<Socket>,
    sockets: Vec<Socket>,
    may_have_narrower: bool,
    joined: Option<Joined>,
}

pub(super) fn join(wanted: Wanted) -> Result<Joined, NotJoined> {
    let (Wanted::Covering(address, _) | Wanted::Existing(address)) = wanted;
    let mut attempt = Attempt {
        wanted,
        address,
        user: geteuid(),
        deadline: Instant::now() + JOIN_TIMEOUT,
        pause: 2,
        random: fastrand::Rng::with_seed(getrandom::u64().unwrap_or_default()),
        unanswered: false,
        was_refused: false,
        listener: None,
        sockets: Vec::new(),
        may_have_narrower: false,
        joined: None,
    };
    let mut step = Step::Ask;
    loop {
        let outcome = match step {
            Step::Ask => attempt.ask()?,
            Step::TakeName => attempt.take_name()?,
            Step::BindFirst => attempt.bind_first()?,
            Step::BindRest => attempt.bind_rest()?,
            Step::Retry => attempt.pause(),
            Step::Holding | Step::GivenUp => break,
        };
        step = step.after(outcome);
    }
    attempt.joined.ok_or_else(|| match attempt.unanswered {
        true => not_shared(address, "none of them answers. If they are stopped, continue one"),
        false => io::Error::from(ErrorKind::AddrInUse).into(),
    })
}

pub(super) fn not_shared(address: SocketAddr, why: impl ToString) -> NotJoined {
    NotJoined::Failed(Error::NotShared(address, why.to_string()))
}

impl Attempt {
    /// Tries the groups in the order in which the kernel prefers their sockets.
    fn ask(&mut self) -> Result<Outcome, NotJoined> {
        let port = self.address.port();
        let mut groups = vec![self.address];
        if let Wanted::Covering(..) = self.wanted {
            if self.address.is_ipv4() {
                groups.push((Ipv4Addr::UNSPECIFIED, port).into());
            }
            groups.push((Ipv6Addr::UNSPECIFIED, port).into());
            groups.dedup();
        }
        self.unanswered = false;
        for address in groups {
            let answer = Group::ask(self.user, address).map_err(|error| match error.kind() {
                ErrorKind::InvalidData => not_shared(address, error),
                _ if error.raw_os_error() == Some(libc::EMFILE) => {
                    not_shared(address, "that takes 300 descriptors, so raise `ulimit -n`")
                }
                _ => error.into(),
            });
            match answer? {
                Answer::Given(group) => {
                    self.joined = Some((group, false));
                    return Ok(Outcome::Done);
                }
                Answer::Silent => {
                    self.unanswered = true;
                    return Ok(Outcome::Busy);
                }
                Answer::Foreign if address == self.address => {
                    return Err(io::Error::other("another user has the group's name").into());
                }
                Answer::Foreign | Answer::NoGroup => {}
            }
        }
        match self.wanted {
            Wanted::Covering(..) => Ok(Outcome::Refused),
            Wanted::Existing(_) => Err(io::Error::from(ErrorKind::NotFound).into()),
        }
    }

    /// Newcomers wait in the backlog until the group thread serves them, which is after the founding.
    fn take_name(&mut self) -> io::Result<Outcome> {
        let listener = open_unix()?;
        match listener.bind(&name(self.user, self.address)?) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Ok(Outcome::Refused),
            bound => bound?,
        }
        listener.listen(BACKLOG)?;
        self.listener = Some(listener);
        Ok(Outcome::Done)
    }

    /// Returns false if the port is in use.
    fn bind(&mut self, reuse_port: bool) -> io::Result<bool> {
        let socket = open_udp(self.address)?;
        socket.set_reuse_port(reuse_port)?;
        // Nothing reads the socket of a vacant slot.
        socket.set_recv_buffer_size(0)?;
        match socket.bind(&self.address.into()) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Ok(false),
            bound => bound?,
        }
        self.sockets.push(socket);
        Ok(true)
    }

    fn bind_first(&mut self) -> io::Result<Outcome> {
        self.may_have_narrower = false;
        if self.bind(false)? {
            return self.sockets[0].set_reuse_port(true).map(|()| Outcome::Done);
        }
        if !self.bind(true)? {
            // The other socket may be a founder's that is about to allow sharing, so look twice.
            let before = std::mem::replace(&mut self.was_refused, true);
            return Ok(if before { Outcome::Refused } else { Outcome::Busy });
        }
        // Only this user's groups are in the way. A wildcard may coexist with narrower ones.
        let is_own = |other: &&SocketAddr| other.ip() == self.address.ip();
        self.may_have_narrower = self.address.ip().is_unspecified()
            && bound::sockets_on(self.address.port())?.iter().filter(is_own).count() == 1;
        Ok(if self.may_have_narrower { Outcome::Done } else { Outcome::Busy })
    }

    fn bind_rest(&mut self) -> io::Result<Outcome> {
        let Wanted::Covering(_, slot) = self.wanted else { return Ok(Outcome::Refused) };
        while self.sockets.len() < SOCKETS {
            if !self.bind(true)? {
                return Ok(Outcome::Refused);
            }
        }
        steer_all_to(&self.sockets[0], slot)?;
        let Some(listener) = self.listener.take() else { return Ok(Outcome::Refused) };
        let ledger = Ledger::create()?;
        ledger.claim(Range::of_slot(slot), slot)?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)?;
        let group = Group {
            address: self.address,
            sockets: std::mem::take(&mut self.sockets),
            ledger,
            listener,
            user: self.user,
            secret: Secret(secret),
            may_have_narrower: self.may_have_narrower,
        };
        self.joined = Some((group, true));
        Ok(Outcome::Done)
    }

    fn pause(&mut self) -> Outcome {
        self.sockets.clear();
        self.listener = None;
        if Instant::now() >= self.deadline {
            return Outcome::Refused;
        }
        std::thread::sleep(Duration::from_millis(self.random.u64(1..=self.pause)));
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        Outcome::Done
    }
}
