//! A folder as `nfs3_server`'s file system. It is for the lab: it trusts its clients' names, and it
//! blocks the runtime on each file operation.

use nfs3_server::fs_util::{metadata_to_fattr3, path_setattr};
use nfs3_server::nfs3_types::nfs3::*;
use nfs3_server::vfs::*;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

type Handle = FileHandleU64;
type Outcome<T> = Result<T, nfsstat3>;

/// The path of each inode that a client has been given.
pub struct Files {
    root: PathBuf,
    paths: Mutex<HashMap<u64, PathBuf>>,
}

fn status(error: std::io::Error) -> nfsstat3 {
    match error.kind() {
        std::io::ErrorKind::NotFound => nfsstat3::NFS3ERR_NOENT,
        _ => nfsstat3::NFS3ERR_IO,
    }
}

impl Files {
    pub fn new(root: PathBuf) -> Self {
        Self { root, paths: Mutex::default() }
    }

    fn path(&self, handle: &Handle) -> Outcome<PathBuf> {
        self.paths.lock().unwrap().get(&handle.as_u64()).cloned().ok_or(nfsstat3::NFS3ERR_STALE)
    }

    fn child(&self, directory: &Handle, name: &filename3<'_>) -> Outcome<PathBuf> {
        Ok(self.path(directory)?.join(OsStr::from_bytes(name.as_ref())))
    }

    fn describe(&self, path: &Path) -> Outcome<(Handle, fattr3)> {
        let metadata = path.symlink_metadata().map_err(status)?;
        self.paths.lock().unwrap().insert(metadata.ino(), path.into());
        Ok((metadata.ino().into(), metadata_to_fattr3(metadata.ino(), &metadata)))
    }
}

struct Listing(std::vec::IntoIter<DirEntryPlus<Handle>>);

impl ReadDirPlusIterator<Handle> for Listing {
    async fn next(&mut self) -> NextResult<DirEntryPlus<Handle>> {
        self.0.next().map_or(NextResult::Eof, NextResult::Ok)
    }
}

impl NfsReadFileSystem for Files {
    type Handle = Handle;

    fn root_dir(&self) -> Handle {
        self.describe(&self.root).expect("the export exists").0
    }

    async fn lookup(&self, directory: &Handle, name: &filename3<'_>) -> Outcome<Handle> {
        Ok(self.describe(&self.child(directory, name)?)?.0)
    }

    async fn getattr(&self, file: &Handle) -> Outcome<fattr3> {
        Ok(self.describe(&self.path(file)?)?.1)
    }

    async fn read(&self, file: &Handle, offset: u64, count: u32) -> Outcome<(Vec<u8>, bool)> {
        let file = fs::File::open(self.path(file)?).map_err(status)?;
        let mut data = vec![0; count as usize];
        let len = file.read_at(&mut data, offset).map_err(status)?;
        data.truncate(len);
        Ok((data, len < count as usize))
    }

    /// An entry's cookie is its inode number.
    async fn readdirplus(
        &self,
        directory: &Handle,
        cookie: u64,
    ) -> Outcome<impl ReadDirPlusIterator<Handle>> {
        let mut entries = Vec::new();
        for entry in self.path(directory)?.read_dir().map_err(status)?.flatten() {
            let (handle, attributes) = self.describe(&entry.path())?;
            entries.push(DirEntryPlus {
                fileid: attributes.fileid,
                name: entry.file_name().into_vec().into(),
                cookie: attributes.fileid,
                name_attributes: Some(attributes),
                name_handle: Some(handle),
            });
        }
        entries.retain(|entry| entry.cookie > cookie);
        entries.sort_by_key(|entry| entry.cookie);
        Ok(Listing(entries.into_iter()))
    }

    async fn readlink(&self, link: &Handle) -> Outcome<nfspath3<'_>> {
        Ok(self.path(link)?.read_link().map_err(status)?.into_os_string().into_vec().into())
    }
}

impl NfsFileSystem for Files {
    async fn setattr(&self, file: &Handle, settings: sattr3) -> Outcome<fattr3> {
        path_setattr(&self.path(file)?, &settings).await?;
        self.getattr(file).await
    }

    async fn write(
        &self,
        file: &Handle,
        offset: u64,
        data: &[u8],
        stable: stable_how,
    ) -> Outcome<(fattr3, stable_how)> {
        let open = fs::File::options().write(true).open(self.path(file)?);
        open.and_then(|open| open.write_all_at(data, offset)).map_err(status)?;
        if stable != stable_how::UNSTABLE {
            self.commit(file, 0, 0).await?;
        }
        Ok((self.getattr(file).await?, stable))
    }

    async fn create(
        &self,
        directory: &Handle,
        name: &filename3<'_>,
        _: sattr3,
    ) -> Outcome<(Handle, fattr3)> {
        let path = self.child(directory, name)?;
        fs::File::create(&path).map_err(status)?;
        self.describe(&path)
    }

    async fn create_exclusive(
        &self,
        _: &Handle,
        _: &filename3<'_>,
        _: createverf3,
    ) -> Outcome<Handle> {
        Err(nfsstat3::NFS3ERR_NOTSUPP)
    }

    async fn mkdir(&self, directory: &Handle, name: &filename3<'_>) -> Outcome<(Handle, fattr3)> {
        let path = self.child(directory, name)?;
        fs::create_dir(&path).map_err(status)?;
        self.describe(&path)
    }

    async fn remove(&self, directory: &Handle, name: &filename3<'_>) -> Outcome<()> {
        let path = self.child(directory, name)?;
        fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)).map_err(status)
    }

    async fn rename<'a>(
        &self,
        from_directory: &Handle,
        from: &filename3<'a>,
        to_directory: &Handle,
        to: &filename3<'a>,
    ) -> Outcome<()> {
        let to = self.child(to_directory, to)?;
        fs::rename(self.child(from_directory, from)?, &to).map_err(status)?;
        self.describe(&to).map(drop)
    }

    async fn symlink<'a>(
        &self,
        directory: &Handle,
        name: &filename3<'a>,
        target: &nfspath3<'a>,
        _: &sattr3,
    ) -> Outcome<(Handle, fattr3)> {
        let path = self.child(directory, name)?;
        std::os::unix::fs::symlink(OsStr::from_bytes(target.as_ref()), &path).map_err(status)?;
        self.describe(&path)
    }

    async fn commit(&self, file: &Handle, _: u64, _: u32) -> Outcome<()> {
        fs::File::open(self.path(file)?).and_then(|open| open.sync_all()).map_err(status)
    }
}
