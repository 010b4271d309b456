//! `HOST:/PATH`.

use crate::address::HostPort;
use crate::failure::Failure;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub server: HostPort,
    pub path: PathBuf,
}

impl Remote {
    /// As with scp, a word is remote if a colon comes just before its first slash. So `./a:/b` is local.
    pub fn find(word: &OsStr) -> Result<Option<Self>, Failure> {
        let bytes = word.as_bytes();
        let slash = bytes.iter().position(|byte| *byte == b'/').unwrap_or(0);
        let (start, path) = bytes.split_at(slash);
        let Some(host) = start.strip_suffix(b":") else { return Ok(None) };
        if path.starts_with(b"//") && host.eq_ignore_ascii_case(b"nfs") {
            return Err(Failure::Usage(format!("{word:?} is a URL: write HOST:/PATH")));
        }
        let server = String::from_utf8_lossy(host).parse();
        let server = server.map_err(|why| Failure::Usage(format!("in {word:?}: {why}")))?;
        Ok(Some(Self { server, path: OsStr::from_bytes(path).into() }))
    }

    pub fn parse(word: &OsStr) -> Result<Self, Failure> {
        let usage = || {
            Failure::Usage(format!("write HOST:/PATH, as in 192.0.2.1:/export, and not {word:?}"))
        };
        Self::find(word)?.ok_or_else(usage)
    }
}

/// Whether a path can only name a directory, which `Path`'s own methods hide.
pub fn names_a_directory(path: &Path) -> bool {
    let last = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next();
    matches!(last, Some(b"" | b"." | b".."))
}

/// The name under which a source goes into a directory. As with `cp -r dir/. DEST`, there may be none.
pub fn last_name(path: &Path) -> Option<&OsStr> {
    let is_dot = path.as_os_str().as_bytes().ends_with(b"/.");
    path.file_name().filter(|_| !is_dot)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_remote_only_with_a_colon_before_its_first_slash() {
        let find = |word: &str| Remote::find(word.as_ref());
        for (word, server, path) in [
            ("filer:/", "filer", "/"),
            ("filer:7:/a:/b c ", "filer:7", "/a:/b c "),
            ("[::1]:/a", "::1", "/a"),
            ("[::1]:7:/a", "[::1]:7", "/a"),
        ] {
            let expected = Remote { server: server.parse().unwrap(), path: path.into() };
            assert_eq!(find(word).unwrap(), Some(expected));
        }
        for word in ["a", "a:b", "a:", "./a:/b", "/a:/b", "12:30/log", "-", ""] {
            assert_eq!(find(word).unwrap(), None, "{word}");
        }
        assert!([":/a", "filer:x:/a", "nfs://filer/a"].iter().all(|word| find(word).is_err()));
    }
}
