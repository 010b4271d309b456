//! Copying to the server.

use super::copy::{Copying, not_copied};
use super::remote::{last_name, names_a_directory};
use super::session::Found;
use super::transfer::{Blocks, repeat_in_doubt};
use crate::failure::Failure;
use indicatif::ProgressBar;
use nfsrdma_files::{Error, Kind, Request, Status};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

fn cannot_read(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Local("read", path.into(), error)
}

fn refused(path: &Path, status: Status) -> Failure {
    Failure::Nfs(format!("write {path:?}"), Error::Status(status), None)
}

struct LocalFile<'a> {
    file: File,
    path: &'a Path,
    /// Its length, if it has holes, which are then skipped.
    sparse_len: Option<u64>,
    offset: u64,
    is_at_end: bool,
    progress: ProgressBar,
}

impl Blocks for LocalFile<'_> {
    fn read(&mut self, block: &mut [u8]) -> Result<(u64, usize), Failure> {
        if let Some(len) = self.sparse_len.filter(|_| !self.is_at_end) {
            match seek(&self.file, SeekFrom::Data(self.offset)) {
                Ok(start) => self.offset = start,
                Err(Errno::NXIO) => (self.offset, self.is_at_end) = (self.offset.max(len), true),
                Err(error) => return Err(cannot_read(self.path)(error.into())),
            }
        }
        let (start, mut len) = (self.offset, 0);
        while len < block.len() && !self.is_at_end {
            let more = self.file.read(&mut block[len..]).map_err(cannot_read(self.path))?;
            (len, self.is_at_end) = (len + more, more == 0);
        }
        self.offset += len as u64;
        self.progress.set_position(self.offset);
        Ok((start, len))
    }
}

impl Copying<'_> {
    pub fn upload(&mut self, sources: &[PathBuf], destination: &Path) -> Result<(), Failure> {
        let parent = self.session.find(destination.parent().unwrap_or(destination))?;
        let name =
            destination.iter().next_back().filter(|name| *name != "/").unwrap_or(".".as_ref());
        let existing = self.session.child_if_any(&parent, name)?;
        let missing = if existing.is_some() { Status::NOTDIR } else { Status::NOENT };
        let directory = existing.filter(|found| found.attributes.kind == Kind::Directory);
        for source in sources {
            let needs_directory =
                sources.len() > 1 || names_a_directory(destination) && !source.is_dir();
            let result = match (&directory, last_name(source)) {
                (None, _) if needs_directory => return Err(refused(destination, missing)),
                (Some(_), _) if source == Path::new("-") => {
                    Err(refused(destination, Status::ISDIR))
                }
                (Some(directory), Some(name)) => self.upload_named(source, directory, name),
                _ => self.upload_named(source, &parent, name),
            };
            self.go_on_after(result)?;
        }
        Ok(())
    }

    /// The user has chosen `source`, so it may be a symbolic link, a device or a pipe.
    fn upload_named(
        &mut self,
        source: &Path,
        directory: &Found,
        name: &OsStr,
    ) -> Result<(), Failure> {
        if source == Path::new("-") {
            let input = io::stdin().as_fd().try_clone_to_owned().map_err(cannot_read(source))?;
            self.upload_file(input.into(), source, directory, name)
        } else if source.is_dir() {
            self.descend(source, |this| this.upload_directory(source, directory, name))
        } else {
            self.upload_file(
                File::open(source).map_err(cannot_read(source))?,
                source,
                directory,
                name,
            )
        }
    }

    fn upload_directory(
        &mut self,
        source: &Path,
        parent: &Found,
        name: &OsStr,
    ) -> Result<(), Failure> {
        let entries = fs::read_dir(source).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(cannot_read(source))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let mode = self.new_mode(fs::metadata(source).map_err(cannot_read(source))?.mode()) | 0o700;
        let request =
            Request::MakeDirectory { directory: &parent.handle, name: name.as_bytes(), mode };
        let directory = repeat_in_doubt(|| match self.session.child_if_any(parent, name)? {
            Some(found) if found.attributes.kind == Kind::Directory => Ok(found),
            Some(found) => Err(refused(&found.path, Status::NOTDIR)),
            None => self.session.found(request, "make", parent.path.join(name)),
        })?;
        entries.iter().try_for_each(|entry| {
            let result = match entry.file_type().map_err(cannot_read(source))? {
                kind if kind.is_file() || kind.is_dir() => {
                    self.upload_named(&entry.path(), &directory, &entry.file_name())
                }
                _ => Err(not_copied(&entry.path())),
            };
            self.go_on_after(result)
        })
    }

    fn upload_file(
        &mut self,
        file: File,
        path: &Path,
        directory: &Found,
        name: &OsStr,
    ) -> Result<(), Failure> {
        let target = directory.path.join(name);
        let metadata = file.metadata().map_err(cannot_read(path))?;
        // Standard input is read from where it stands.
        let len = (metadata.is_file() && path != Path::new("-")).then_some(metadata.len());
        let mode = match self.session.child_if_any(directory, name)?.map(|old| old.attributes) {
            None => self.new_mode(if len.is_some() { metadata.mode() } else { 0o666 }),
            Some(old) if old.kind == Kind::File => old.mode & 0o777,
            Some(old) if old.kind == Kind::Directory => {
                return Err(refused(&target, Status::ISDIR));
            }
            Some(_) => {
                return Err(Failure::Other(format!(
                    "{target:?} exists, and is not a regular file"
                )));
            }
        };
        let sparse_len = len.filter(|len| metadata.blocks() < len / 512);
        let progress = self.progress(path, len);
        let mut source =
            LocalFile { file, path, sparse_len, offset: 0, is_at_end: false, progress };

        let len = self.session.with_temporary(directory, |session, file, temporary| {
            let len = session.write_file(file, &target, &mut source)?;
            let finish =
                Request::SetAttributes { file: &file.handle, size: Some(len), mode: Some(mode) };
            session.run(finish, "write", &target)?;
            // A server may keep a new length in memory until then.
            if sparse_len.is_some() {
                session.run(Request::Commit { file: &file.handle }, "write", &target)?;
            }
            let handle = &directory.handle;
            let rename = Request::Rename {
                from: (handle, temporary.as_bytes()),
                to: (handle, name.as_bytes()),
            };
            match repeat_in_doubt(|| session.run(rename, "write", &target)) {
                Err(Failure::Nfs(_, Error::Status(Status::NOENT), _))
                    if session.child(directory, name)?.handle == file.handle => {}
                result => _ = result?,
            }
            Ok(len)
        })?;
        self.count_file(len);
        Ok(())
    }
}
