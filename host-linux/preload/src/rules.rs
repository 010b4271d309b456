//! The rules of `--strict`, and its reports.

use crate::explain::log;
use crate::settings::SETTINGS;
use std::backtrace::Backtrace;
use std::fmt::{self, Arguments};

/// The exit code of a program that has broken a rule.
const EXIT_CODE: i32 = 99;

#[derive(Clone, Copy)]
pub enum Rule {
    SendBuffer,
    Unmapped,
    Deregistered,
    CqOverflow,
    Unsignalled,
    /// These two are no mistakes: they make the device as unforgiving as a card.
    Memlock,
    Timing,
}

impl Rule {
    /// As `--strict-except` has it.
    fn name(self) -> &'static str {
        match self {
            Self::SendBuffer => "send-buffer",
            Self::Unmapped => "unmapped",
            Self::Deregistered => "deregistered",
            Self::CqOverflow => "cq-overflow",
            Self::Unsignalled => "unsignalled",
            Self::Memlock => "memlock",
            Self::Timing => "timing",
        }
    }

    pub fn is_on(self) -> bool {
        SETTINGS.strict.as_ref().is_some_and(|off| off.iter().all(|name| name != self.name()))
    }

    pub fn report(self, what: Arguments<'_>) {
        log(format_args!("strict: {}: {what}", self.name()));
    }

    /// Ends the program if the rule is on. No exit handler runs, since this thread may hold any lock. The
    /// watcher tells the peers.
    pub fn broken(self, what: Arguments<'_>) {
        if self.is_on() {
            self.report(format_args!(
                "{what}\n  To let this pass, add --strict-except {}",
                self.name()
            ));
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(EXIT_CODE) }
        }
    }
}

/// The stack of one of the program's calls. Without `--strict` it is empty.
pub struct Stack(Backtrace);

impl Stack {
    pub fn here() -> Self {
        Self(if SETTINGS.strict.is_some() {
            Backtrace::force_capture()
        } else {
            Backtrace::disabled()
        })
    }
}

impl fmt::Display for Stack {
    /// One frame on each line, from the program's own call on.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A frame is "N: ADDRESS - NAME", and perhaps a further line "at FILE:LINE".
        let text = format!("{:#}", self.0);
        let lines = Vec::from_iter(text.lines().map(str::trim));
        let is_ours = |line: &&str| {
            ["nfsrdma_preload", " - ibv_reg_mr", " - ibv_rereg_mr"]
                .iter()
                .any(|name| line.contains(name))
        };
        let own = lines.iter().rposition(is_ours).map_or(0, |last| last + 1);
        lines[own..].iter().skip_while(|line| line.starts_with("at ")).try_for_each(|line| {
            match line.split_once(": ") {
                Some((_, frame)) if !line.starts_with("at ") => write!(f, "\n    {}", frame.trim()),
                _ => write!(f, " {line}"),
            }
        })
    }
}
