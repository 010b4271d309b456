//! Copying from the server.

use super::copy::{Copying, not_copied};
use super::remote::{last_name, names_a_directory};
use super::session::Found;
use super::transfer::TEMPORARY;
use crate::failure::Failure;
use nfsrdma_files::Kind;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Each READ's data is looked at in parts of this length. One that is all zeros becomes a hole.
const HOLE: usize = 64 << 10;
static ZEROS: [u8; HOLE] = [0; HOLE];

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Local("write", path.into(), error)
}

impl Copying<'_> {
    pub fn download(&mut self, sources: &[PathBuf], destination: &Path) -> Result<(), Failure> {
        let is_directory = destination != Path::new("-") && destination.is_dir();
        if sources.len() > 1 && !is_directory {
            return Err(cannot_write(destination)(ErrorKind::NotADirectory.into()));
        }
        for path in sources {
            let result = self.session.find(path).and_then(|source| {
                let name = last_name(path).filter(|_| is_directory);
                self.download_named(
                    &source,
                    &name.map_or(destination.into(), |name| destination.join(name)),
                )
            });
            self.go_on_after(result)?;
        }
        Ok(())
    }

    /// The user has chosen this path, so it may be a symbolic link, a device or a pipe.
    fn download_named(&mut self, source: &Found, to: &Path) -> Result<(), Failure> {
        if to == Path::new("-") {
            return self.stream(source, to, &mut io::stdout().lock());
        }
        match fs::metadata(to) {
            Ok(found) if found.is_file() || found.is_dir() => {
                self.download_any(source, &to.canonicalize().map_err(cannot_write(to))?)
            }
            Ok(_) => self.stream(source, to, &mut File::create(to).map_err(cannot_write(to))?),
            Err(error) if names_a_directory(to) && source.attributes.kind != Kind::Directory => {
                Err(cannot_write(to)(error))
            }
            Err(_) => self.download_any(source, to),
        }
    }

    fn stream(&mut self, source: &Found, to: &Path, out: &mut impl Write) -> Result<(), Failure> {
        if source.attributes.kind != Kind::File {
            return Err(Failure::Other(format!("{:?} is not a regular file", source.path)));
        }
        self.fetch(source, |_, data| out.write_all(data).map_err(cannot_write(to)))?;
        out.flush().map_err(cannot_write(to))
    }

    /// The server may have chosen the last name of `to`. So a symbolic link there is never followed.
    fn download_any(&mut self, source: &Found, to: &Path) -> Result<(), Failure> {
        let existing = fs::symlink_metadata(to).ok();
        let mode = self.new_mode(source.attributes.mode);
        match source.attributes.kind {
            Kind::File if existing.as_ref().is_some_and(fs::Metadata::is_dir) => {
                Err(cannot_write(to)(ErrorKind::IsADirectory.into()))
            }
            Kind::File => {
                let kept =
                    existing.filter(fs::Metadata::is_file).map(|old| old.permissions().mode());
                self.download_file(source, to, kept.map_or(mode, |kept| kept & 0o777))
            }
            Kind::Directory => self.descend(&source.path, |this| {
                let entries = this.session.list(source, true)?;
                if !existing.is_some_and(|found| found.is_dir()) {
                    DirBuilder::new().mode(mode | 0o700).create(to).map_err(cannot_write(to))?;
                }
                entries.iter().try_for_each(|(name, _)| {
                    let child = this.session.child(source, name);
                    let result = child.and_then(|child| this.download_any(&child, &to.join(name)));
                    this.go_on_after(result)
                })
            }),
            _ => Err(not_copied(&source.path)),
        }
    }

    fn download_file(&mut self, source: &Found, to: &Path, mode: u32) -> Result<(), Failure> {
        let (failed, directory) = (cannot_write(to), to.parent().unwrap_or(to));
        let temporary = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(directory);
        // Its message would name the temporary file, which the user has never heard of.
        let temporary = temporary.map_err(|error| failed(error.kind().into()))?;
        let file = temporary.as_file();
        self.fetch(source, |offset, data| {
            let mut parts = (offset..).step_by(HOLE).zip(data.chunks(HOLE));
            parts.try_for_each(|(offset, part)| match ZEROS.starts_with(part) {
                true => Ok(()),
                false => file.write_all_at(part, offset).map_err(&failed),
            })
        })?;
        file.set_len(source.attributes.size).map_err(&failed)?;
        file.set_permissions(Permissions::from_mode(mode)).map_err(&failed)?;
        file.sync_all().map_err(&failed)?;
        self.session.check_signal()?;
        temporary.persist(to).map(drop).map_err(|error| failed(error.error))
    }

    /// Gives each block of a file, with its offset, to `take`.
    fn fetch(
        &mut self,
        source: &Found,
        mut take: impl FnMut(u64, &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let len = source.attributes.size;
        let (progress, mut offset) = (self.progress(&source.path, Some(len)), 0);
        self.session.read_file(source, len, |data| {
            take(offset, data)?;
            offset += data.len() as u64;
            progress.set_position(offset);
            Ok(())
        })?;
        self.count_file(len);
        Ok(())
    }
}
