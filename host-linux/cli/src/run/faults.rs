//! The events that happen to a program's device: on time with `run --at`, or at once with `nfsrdma raise`.

use crate::failure::Failure;
use crate::flags::time;
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::{Duration, Instant};

const EVENTS: [&str; 4] = ["link-down", "link-up", "qp-error", "device-removed"];
/// How long `raise` waits for a program to open its device, and then for its answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Fault {
    event: &'static str,
    pub device: u8,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.event, self.device)
    }
}

fn fault(text: &str) -> Result<Fault, String> {
    let (event, device) = text.split_once(':').unwrap_or((text, "0"));
    let event = EVENTS.into_iter().find(|known| known.eq_ignore_ascii_case(event.trim()));
    Ok(Fault {
        event: event.ok_or_else(|| format!("the events are {}", EVENTS.join(", ")))?,
        device: device.trim().parse().map_err(|_| "a device is a number, as in link-down:1")?,
    })
}

pub fn timed(text: &str) -> Result<(Duration, Fault), String> {
    let (when, what) = text.split_once(':').ok_or("write TIME:EVENT, such as 500ms:link-down")?;
    Ok((time(when)?, fault(what)?))
}

#[derive(clap::Args)]
pub struct Raise {
    /// link-down, link-up, qp-error or device-removed, with the device's number if that is not 0
    #[arg(value_name = "EVENT[:DEVICE]", value_parser = fault)]
    event: Fault,
    /// The processes that have opened the device
    #[arg(value_name = "PID", required = true)]
    processes: Vec<u32>,
}

impl Raise {
    /// When it returns, the program can read the events.
    pub fn run(self) -> Result<(), Failure> {
        self.processes.iter().try_for_each(|process| match self.ask(*process) {
            Ok(answer) if answer == "ok" => Ok(()),
            Ok(why) => Err(Failure::Other(format!("process {process} refused: {why:?}"))),
            Err(error) => Err(Failure::Other(format!(
                "process {process} does not answer ({error}): it has to be under `nfsrdma run` in this network namespace, and to have opened the device"
            ))),
        })
    }

    fn ask(&self, process: u32) -> io::Result<String> {
        let (name, start) =
            (SocketAddr::from_abstract_name(format!("nfsrdma/raise/{process}"))?, Instant::now());
        let mut stream = loop {
            match UnixStream::connect_addr(&name) {
                Err(_) if start.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                connected => break connected?,
            }
        };
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(self.event.to_string().as_bytes())?;
        stream.shutdown(std::net::Shutdown::Write)?;
        io::read_to_string(stream.take(200))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_read_as_people_type_it() {
        let read = |text| timed(text).map(|(time, fault)| (time.as_millis(), fault.to_string()));
        assert_eq!(read(" 0.5 : Link-Down"), Ok((500, "link-down:0".into())));
        assert_eq!(read("2s:qp-error:1"), Ok((2000, "qp-error:1".into())));
        assert!(
            ["link-down", "1:down", "x:link-up", "1:link-up:eth0", "1:"]
                .iter()
                .all(|bad| read(bad).is_err())
        );
    }
}
