//! The `--config` file. Its settings become flags, so that both are parsed by the same code.

use crate::arguments::Arguments;
use crate::failure::Failure;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches};
use std::ffi::OsString;
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};

const MAX_LEN: u64 = 1 << 20;
/// The format that a file without `version` has, and the only one so far.
const VERSION: &str = "1";
const NOT_SETTINGS: [&str; 3] = ["config", "check", "help"];

/// One flag that the file gives.
#[derive(Clone)]
struct Setting {
    /// The flag's name.
    key: String,
    /// As on the command line. There is none for a switch that is off.
    word: Option<String>,
    line: usize,
    /// Whether the command line has this flag too, and so wins.
    is_overridden: bool,
}

#[derive(Clone)]
pub struct ConfigFile {
    path: PathBuf,
    settings: Vec<Setting>,
}

fn invalid(path: &Path, line: usize, why: impl Display) -> Failure {
    Failure::InFile(path.into(), Some(line), Box::new(Failure::Usage(why.to_string())))
}

fn read_text(path: &Path) -> std::io::Result<String> {
    let text = std::io::read_to_string(std::fs::File::open(path)?.take(MAX_LEN + 1))?;
    if text.len() as u64 > MAX_LEN {
        return Err(std::io::Error::other("it is larger than 1 MiB"));
    }
    Ok(text)
}

/// A single value, as it would be typed after a flag.
fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.trim().into()),
        DeValue::Integer(number) if number.radix() == 10 => Some(number.as_str().into()),
        DeValue::Float(number) => Some(number.as_str().into()),
        _ => None,
    }
}

/// The word that gives a flag one value.
fn word_for(flag: &Arg, key: &str, value: &DeValue) -> Result<Option<String>, String> {
    match (flag.get_action(), value) {
        (ArgAction::SetTrue | ArgAction::Count, DeValue::Boolean(is_on)) => {
            Ok(is_on.then(|| format!("--{key}")))
        }
        (ArgAction::SetTrue, _) => Err(format!("`{key}` is true or false, without quotes")),
        (ArgAction::Count, _) => match text_of(value).as_deref() {
            Some("0") => Ok(None),
            Some("1") => Ok(Some("-v".into())),
            Some("2") => Ok(Some("-vv".into())),
            _ => Err(format!("`{key}` is 0, 1 or 2")),
        },
        _ => match text_of(value) {
            Some(text) => Ok(Some(format!("--{key}={text}"))),
            None => Err(format!("`{key}` takes a string in quotes, or a decimal number")),
        },
    }
}

impl ConfigFile {
    /// Reads the file, and checks it against the flags of the command that this process runs.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let text = read_text(path)
            .map_err(|error| Failure::Usage(format!("cannot read {path:?}: {error}")))?;
        let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line_at = |offset: usize| 1 + line_ends.partition_point(|end| *end < offset);
        let table = DeTable::parse(&text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            invalid(path, line, format_args!("this is not TOML: {}", error.message()))
        })?;

        let mut root = Arguments::command();
        root.build();
        let matches = root.clone().get_matches();
        let (name, given) = matches.subcommand().expect("there is a subcommand");
        let command = root.find_subcommand(name).expect("it has just been parsed");
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut keys = Vec::new();
        let mut settings = Vec::new();
        for (typed, value) in entries {
            let line = line_at(typed.span().start);
            let key = typed.get_ref().trim().to_ascii_lowercase().replace('_', "-");
            let refuse = |why: String| Err(invalid(path, line, why));
            if keys.contains(&key) {
                return refuse(format!("{key:?} is set twice"));
            }
            keys.push(key.clone());
            let is_it =
                |flag: &&Arg| flag.get_long() == Some(&key) && !NOT_SETTINGS.contains(&&*key);
            let (flag, values) = match (command.get_arguments().find(is_it), value.get_ref()) {
                (_, DeValue::Table(_)) => {
                    return refuse(format!(
                        "the file has no sections, so remove [{}]",
                        key.escape_debug()
                    ));
                }
                (None, version) if key == "version" => match text_of(version).as_deref() {
                    Some(VERSION) => continue,
                    _ => return refuse(format!("this nfsrdma reads only version {VERSION}")),
                },
                (None, _) => {
                    return refuse(format!(
                        "{key:?} is no setting: they are named as the flags in `nfsrdma {name} --help`"
                    ));
                }
                (Some(flag), DeValue::Array(values))
                    if matches!(flag.get_action(), ArgAction::Append) =>
                {
                    (flag, &values[..])
                }
                (Some(flag), _) => (flag, std::slice::from_ref(value)),
            };
            let source = given.value_source(flag.get_id().as_str());
            for value in values {
                let line = line_at(value.span().start);
                let word = word_for(flag, &key, value.get_ref())
                    .map_err(|why| invalid(path, line, why))?;
                let is_overridden = source == Some(ValueSource::CommandLine);
                settings.push(Setting { key: key.clone(), word, line, is_overridden });
            }
        }
        Ok(Self { path: path.into(), settings })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The command line, with the file's settings added.
    pub fn arguments(&self) -> Result<Arguments, Failure> {
        let parse = |settings: &[&Setting]| {
            let words =
                settings.iter().filter_map(|setting| setting.word.as_ref()).map(OsString::from);
            let matches =
                Arguments::command().try_get_matches_from(std::env::args_os().chain(words));
            matches.and_then(|matches| Arguments::from_arg_matches(&matches))
        };
        let used: Vec<_> = self.settings.iter().filter(|setting| !setting.is_overridden).collect();
        parse(&used).map_err(|error| {
            // The culprit is the last of the shortest run of settings that is refused.
            let lengths: Vec<_> = (1..used.len()).collect();
            let nth = lengths.partition_point(|len| parse(&used[..*len]).is_ok());
            let text = error.to_string();
            let why = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let why = why.split(char::is_control).map(str::trim).collect::<Vec<_>>().join(" ");
            invalid(&self.path, used.get(nth).map_or(1, |setting| setting.line), why)
        })
    }

    /// Adds the file's name, and the line that sets `key`, to a failure.
    pub fn blame(file: Option<&Self>, key: &str, failure: Failure) -> Failure {
        let Some(file) = file else { return failure };
        match file.settings.iter().find(|setting| setting.key == key) {
            Some(setting) if setting.is_overridden => failure,
            setting => {
                Failure::InFile(file.path.clone(), setting.map(|one| one.line), failure.into())
            }
        }
    }

    pub fn warn_of_overridden(&self) {
        let mut overridden: Vec<_> = self.settings.iter().filter(|one| one.is_overridden).collect();
        overridden.dedup_by_key(|setting| &setting.key);
        for Setting { key, line, .. } in overridden {
            tracing::warn!(
                "{:?}, line {line}: this has no effect, because --{key} is given too",
                self.path
            );
        }
    }

    /// This file, with the settings for `keys` taken from `new`.
    pub fn updated(&self, new: &Self, keys: &[&str]) -> Self {
        let is_updated = |setting: &&Setting| keys.contains(&setting.key.as_str());
        let kept = self.settings.iter().filter(|setting| !is_updated(setting));
        let settings = kept.chain(new.settings.iter().filter(is_updated)).cloned().collect();
        Self { path: self.path.clone(), settings }
    }

    /// The keys whose values differ.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let words = |file: &'a Self, key: &str| -> Vec<_> {
            let settings = file.settings.iter().filter(|one| one.key == key && !one.is_overridden);
            settings.filter_map(|setting| setting.word.as_ref()).collect()
        };
        let mut keys: Vec<_> =
            self.settings.iter().chain(&other.settings).map(|one| &*one.key).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.retain(|key| words(self, key) != words(other, key));
        keys
    }
}
