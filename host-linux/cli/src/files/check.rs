//! `nfsrdma check`.

use super::remote::Remote;
use super::session::{Found, Session};
use super::transfer::Blocks;
use crate::exit::Exit;
use crate::failure::Failure;
use crate::flags::{Device, time};
use crate::output::Output;
use crate::ping::Negotiated;
use clap::Args;
use nfsrdma_core::cm::RejectReason;
use nfsrdma_files::{Attributes, Error, Kind, Status, Wait};
use nfsrdma_rpc::{Counters, Refusal};
use serde::Serialize;
use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

/// Several calls of 1 MiB, and one whose data needs XDR padding.
const LEN: usize = (2 << 20) + 50_001;
/// The most files that are tried for one that may be read.
const CANDIDATES: usize = 8;

#[derive(Args)]
pub struct Check {
    /// A directory of the export, or a file to read [default port: 20049]
    #[arg(value_name = "HOST:/PATH")]
    remote: OsString,
    /// How long each step may make no progress
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = time)]
    timeout: Duration,
    #[command(flatten)]
    device: Device,
}

#[derive(Serialize)]
struct Step {
    step: &'static str,
    passed: bool,
    detail: String,
}

#[derive(Serialize)]
struct Report {
    result: &'static str,
    steps: Vec<Step>,
    /// How many calls had their data in each kind of chunk.
    read_chunks: u64,
    write_chunks: u64,
    #[serde(flatten)]
    negotiated: Option<Negotiated>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.result, self.write_chunks) {
            ("read_write", _) => "It works: data went both ways, and nothing is left behind.",
            (_, 1..) => "It could only read. To check writing too, name a directory that you may write to.",
            _ => "It could only read, and no data went through a chunk. To check that, name a directory \
                  that you may write to, or a file of over 4 KiB that you may read.",
        })
    }
}

fn remedy(step: &str, failure: &Failure) -> Option<&'static str> {
    let error = match failure {
        Failure::Rpc(nfsrdma_rpc::Error::Rejected(_, RejectReason::NO_LISTENER, _)) => {
            return Some(
                "On the server, `nfsrdma doctor` says why, and `nfsrdma nfsd enable` adds the RDMA listener",
            );
        }
        Failure::Damaged(_) => {
            return Some("Do not use this export: check its disk, cards and links");
        }
        Failure::Nfs(_, error, _) => *error,
        _ => return None,
    };
    Some(match error {
        _ if failure.exit() == Exit::NO_PROGRAM => {
            "Turn NFSv4.1 on: for Linux's server, vers4.1=y under [nfsd] in /etc/nfs.conf. `nfsrdma ping` \
             checks a server that has only NFSv3"
        }
        Error::Status(Status::NOENT | Status::NOTDIR) => {
            "`nfsrdma ls HOST:/` shows what the server offers this client. NFSv4 paths start at the export \
             that has fsid=0, if there is one, and an export that does not admit this address is hidden"
        }
        Error::Status(Status::SYMLINK) => "Name the directory that the link points to",
        Error::Status(Status::WRONGSEC) => {
            "Add sys to the export's sec= option, or check it with a mount"
        }
        Error::Status(Status::PERM) | Error::Refused(Refusal::Authentication(_)) => {
            "The export must admit this address, or a gateway's. Behind a gateway that has no --resvport \
             it needs the option insecure"
        }
        Error::Status(Status::ACCESS) => {
            "Check that the export admits this address, and that your user may enter and read the \
             directory. Unless the export has no_root_squash, root counts as nobody"
        }
        Error::Status(Status::NOSPC | Status::DQUOT) => {
            "Free some space on the server: it takes 2.1 MB"
        }
        Error::TimedOut(Wait::Grace) => "Try again when that is over, which usually takes 90 s",
        Error::TimedOut(Wait::Reply | Wait::Connection)
            if matches!(step, "write" | "read" | "list") =>
        {
            "Small calls were answered, so a link on the way may have too small an MTU: \
             `nfsrdma ping HOST --size 8K` finds that"
        }
        _ => "The server's log may have more. For a gateway, run `nfsrdma status` there",
    })
}

/// Puts a failure down to a step, unless it has one.
fn at(step: &'static str) -> impl Fn(Failure) -> Failure {
    move |failure| match failure {
        Failure::Step(..) | Failure::Interrupted => failure,
        _ => {
            let remedy = remedy(step, &failure);
            Failure::Step(step, failure.into(), remedy)
        }
    }
}

struct Pattern<'a> {
    data: &'a [u8],
    offset: usize,
}

impl Blocks for Pattern<'_> {
    fn read(&mut self, block: &mut [u8]) -> Result<(u64, usize), Failure> {
        let (start, len) = (self.offset, block.len().min(self.data.len() - self.offset));
        block[..len].copy_from_slice(&self.data[start..][..len]);
        self.offset += len;
        Ok((start as u64, len))
    }
}

struct Steps<'a> {
    done: Vec<Step>,
    output: &'a Output,
}

fn counters(session: &Session) -> Counters {
    session.link.connection.and_then(|id| session.link.endpoint.counters(id)).unwrap_or_default()
}

impl Steps<'_> {
    fn add(&mut self, step: &'static str, passed: bool, detail: String) {
        self.output
            .say(format_args!("{:<7} {step:<7}  {detail}", if passed { "ok" } else { "skipped" }));
        self.done.push(Step { step, passed, detail });
    }

    fn write_and_read(&mut self, session: &mut Session, directory: &Found) -> Result<(), Failure> {
        let mut data = vec![0; LEN];
        fastrand::fill(&mut data);
        session.with_temporary(directory, |session, file, name| {
            session
                .write_file(file, &file.path, &mut Pattern { data: &data, offset: 0 })
                .map_err(at("write"))?;
            let chunks = counters(session).read_chunks;
            self.add(
                "write",
                true,
                format!("{LEN} bytes are on stable storage, through {chunks} Read chunks"),
            );

            let mut back = Vec::new();
            let keep = |block: &[u8]| {
                back.extend_from_slice(block);
                Ok(())
            };
            session.read_file(file, LEN as u64, keep).map_err(at("read"))?;
            if let Some(first) = back.iter().zip(&data).position(|(got, sent)| got != sent) {
                let damage = format!("the data came back changed, from byte {first} on");
                return Err(at("read")(Failure::Damaged(damage)));
            }
            let chunks = counters(session).write_chunks;
            self.add(
                "read",
                true,
                format!("the same bytes came back, through {chunks} Write chunks"),
            );

            session.remove(directory, name).map_err(at("remove"))?;
            self.add("remove", true, format!("{:?} is gone", file.path));
            Ok(())
        })
    }

    fn read(&mut self, session: &mut Session, file: &Found) -> Result<(), Failure> {
        let len = file.attributes.size.min(LEN as u64);
        session.read_file(file, len, |_| Ok(()))?;
        let chunks = counters(session).write_chunks;
        self.add(
            "read",
            true,
            format!("{len} bytes of {:?}, through {chunks} Write chunks", file.path),
        );
        Ok(())
    }

    /// Reads the largest of these files that it may.
    fn read_any(
        &mut self,
        session: &mut Session,
        directory: &Found,
        mut entries: Vec<(OsString, Attributes)>,
    ) -> Result<(), Failure> {
        entries.retain(|(_, attributes)| attributes.kind == Kind::File && attributes.size > 0);
        entries.sort_by_key(|(_, attributes)| std::cmp::Reverse(attributes.size));
        for (name, _) in entries.iter().take(CANDIDATES) {
            match session.child(directory, name).and_then(|file| self.read(session, &file)) {
                Err(failure) if [Exit::DENIED, Exit::NO_FILE].contains(&failure.exit()) => {
                    session.abandon()
                }
                result => return result,
            }
        }
        self.add("read", false, "the directory has no file with data that you may read".into());
        Ok(())
    }

    /// Returns whether it could write.
    fn move_data(&mut self, session: &mut Session, found: &Found) -> Result<bool, Failure> {
        match found.attributes.kind {
            Kind::Directory => {}
            Kind::File => return self.read(session, found).map(|()| false).map_err(at("read")),
            _ => {
                let neither = format!("{:?} is not a directory or a regular file", found.path);
                return Err(at("export")(Failure::Other(neither)));
            }
        }
        let entries = session.list(found, false).map_err(at("list"))?;
        self.add("list", true, format!("the first reply has {} entries", entries.len()));
        match self.write_and_read(session, found) {
            Err(refused @ Failure::Nfs(..)) if refused.exit() == Exit::DENIED => {
                self.add("write", false, refused.to_string());
                self.read_any(session, found, entries).map(|()| false).map_err(at("read"))
            }
            result => result.map(|()| true).map_err(at("write")),
        }
    }
}

impl Check {
    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let Remote { server, path } = Remote::parse(&self.remote)?;
        let mut steps = Steps { done: Vec::new(), output };
        let session =
            &mut Session::open(&server, &self.device, self.timeout).map_err(at("connect"))?;
        steps.add("connect", true, format!("{} accepts RPC-over-RDMA", session.server));

        // The first request makes the session.
        let found = session.find(&path);
        if found.is_err() && !session.client.has_session() {
            return found.map(drop).map_err(at("session"));
        }
        let endpoint = &session.link.endpoint;
        let agreed =
            |id| Negotiated::new(endpoint.terms(id), endpoint.mtu(id), endpoint.device()).ok();
        let negotiated = session.link.connection.and_then(agreed);
        let terms = negotiated.as_ref().map(|terms| format!(", {terms}")).unwrap_or_default();
        steps.add("session", true, format!("NFSv4.1{terms}"));
        let found = found.map_err(at("export"))?;
        steps.add("export", true, format!("{path:?} is there"));

        let result = if steps.move_data(session, &found)? { "read_write" } else { "read_only" };
        let Counters { read_chunks, write_chunks, .. } = counters(session);
        output.report(&Report { result, steps: steps.done, read_chunks, write_chunks, negotiated })
    }
}
