//! Moving one file's data, with many calls in flight.

use super::link::{CREDITS, buffer};
use super::session::{Found, Session, WINDOW};
use crate::failure::Failure;
use nfsrdma_files::{Error, Request, Status};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// What temporary files' names start with, here and on the server.
pub const TEMPORARY: &str = ".nfsrdma-";

/// A source of a file's data.
pub trait Blocks {
    /// Fills the start of `block`, and returns its offset in the file and its length. The last has the
    /// length 0, and the file's length as its offset.
    fn read(&mut self, block: &mut [u8]) -> Result<(u64, usize), Failure>;
}

impl Session {
    /// Gives the first `len` bytes of a file to `take`, in order.
    pub fn read_file(
        &mut self,
        file: &Found,
        len: u64,
        mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let step = u64::from(self.client.max_transfer());
        let (blocks, mut asked, mut complete) = (len.div_ceil(step), 0, HashSet::new());
        let len_of = |nth: u64| step.min(len - nth * step) as u32;
        for nth in 0..blocks {
            while asked < blocks.min(nth + u64::from(CREDITS)) {
                let (id, offset) = (asked as u32, asked * step);
                let request =
                    Request::Read { file: &file.handle, offset, buffer: buffer(id, len_of(asked)) };
                self.submit(id, request, &file.path)?;
                asked += 1;
            }
            while !complete.remove(&(nth as u32)) {
                let (id, outcome) = self.next("read", &file.path)?;
                self.link.results.entry(id).or_default().truncate(outcome.len as usize);
                complete.insert(id);
            }
            let block = self.link.results.remove(&(nth as u32)).unwrap_or_default();
            if block.len() != len_of(nth) as usize {
                return Err(Failure::Other(format!(
                    "{:?} became shorter while it was read",
                    file.path
                )));
            }
            take(&block)?;
            self.link.recycle(block);
        }
        Ok(())
    }

    /// Writes all of `source` to stable storage, and returns its length. `shown` names it in errors.
    pub fn write_file(
        &mut self,
        file: &Found,
        shown: &Path,
        source: &mut impl Blocks,
    ) -> Result<u64, Failure> {
        let (mut id, mut end) = (0u32, None);
        loop {
            if end.is_none() && self.link.sources.len() < WINDOW {
                self.check_signal()?;
                let mut block = self.link.allocate(self.client.max_transfer() as usize);
                let (offset, len) = source.read(&mut block)?;
                if len == 0 {
                    end = Some(offset);
                    self.link.recycle(block);
                    continue;
                }
                id = id.wrapping_add(1);
                block.truncate(len);
                self.link.sources.insert(id, block.freeze());
                self.submit(
                    id,
                    Request::Write { file: &file.handle, offset, data: buffer(id, len as u32) },
                    shown,
                )?;
            } else if let Some(len) = end.filter(|_| self.link.sources.is_empty()) {
                return Ok(len);
            } else {
                let (id, _) = self.next("write", shown)?;
                if let Some(Ok(block)) =
                    self.link.sources.remove(&id).map(|data| data.try_into_mut())
                {
                    self.link.recycle(block);
                }
            }
        }
    }

    /// Gives `work` a new empty file in a directory, and its name. If anything fails, that is removed.
    pub fn with_temporary<T>(
        &mut self,
        directory: &Found,
        work: impl FnOnce(&mut Self, &Found, &OsStr) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        // Nobody else has this name, so the create need not be exclusive, and is safe to repeat.
        let name = format!("{TEMPORARY}{:016x}", fastrand::u64(..));
        let (handle, path) = (&directory.handle, directory.path.join(&name));
        let request = Request::Create {
            directory: handle,
            name: name.as_bytes(),
            mode: 0o600,
            exclusive: false,
        };
        let result = match self.found(request, "make a file in", directory.path.clone()) {
            Err(refused @ Failure::Nfs(_, Error::Status(_) | Error::Refused(_), _)) => {
                return Err(refused);
            }
            Err(failure) => Err(failure),
            Ok(file) => work(self, &Found { path: path.clone(), ..file }, name.as_ref()),
        };
        if result.is_err()
            && let Err(failure) = self.clean_up(|this| this.remove(directory, name.as_ref()))
        {
            tracing::warn!("a temporary file may be left: {failure}");
        }
        result
    }

    /// Makes sure that a name is gone.
    pub fn remove(&mut self, directory: &Found, name: &OsStr) -> Result<(), Failure> {
        let request = Request::Remove { directory: &directory.handle, name: name.as_bytes() };
        let path = directory.path.join(name);
        match repeat_in_doubt(|| self.run(request, "remove", &path)) {
            Ok(_) | Err(Failure::Nfs(_, Error::Status(Status::NOENT), _)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }
}

/// Repeats a request whose session ended before its reply. The caller then finds out from the error
/// whether the first one had run.
pub fn repeat_in_doubt<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    match attempt() {
        Err(Failure::Nfs(_, Error::MayHaveRun, _)) => attempt(),
        result => result,
    }
}
