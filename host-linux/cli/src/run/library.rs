//! Finding the preloaded library.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const LIBRARY: &str = "libnfsrdma_preload.so";
/// `cargo install` installs no libraries, so `build.rs` puts this one into the command. It is empty in a
/// build that has the library beside it.
const EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library"));

/// Unless it is embedded, it is beside the command in a build directory, and under `lib` once installed.
pub fn find() -> Result<PathBuf, String> {
    let file = |place: &Path| place.canonicalize().ok().filter(|path| path.is_file());
    let found = match std::env::var_os("NFSRDMA_PRELOAD").filter(|named| !named.is_empty()) {
        Some(named) => file(named.as_ref()).ok_or_else(|| {
            format!("NFSRDMA_PRELOAD is {named:?}, which is no file: name {LIBRARY}, or unset it")
        })?,
        None if !EMBEDDED.is_empty() => unpack().map_err(|error| {
            format!("cannot unpack {LIBRARY} ({error}): set TMPDIR to a folder of yours")
        })?,
        None => {
            let command = std::env::current_exe()
                .map_err(|error| format!("cannot find itself ({error}): set NFSRDMA_PRELOAD"))?;
            let prefix = command.ancestors().nth(2).unwrap_or("/".as_ref());
            let installed = prefix.join("lib/nfsrdma").join(LIBRARY);
            file(&command.with_file_name(LIBRARY)).or_else(|| file(&installed)).ok_or_else(|| {
                format!("`run` needs {installed:?}, which is missing: install nfsrdma again, or set NFSRDMA_PRELOAD")
            })?
        }
    };
    if found.to_string_lossy().contains([' ', ':']) {
        let why = "LD_PRELOAD cannot name a path that has a space or a colon";
        return Err(format!("{why}: copy {found:?}, and set NFSRDMA_PRELOAD"));
    }
    Ok(found)
}

/// Writes the library to this user's temporary folder, under a name that is its own, unless it is there.
fn unpack() -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::path::absolute(std::env::temp_dir().join(format!("nfsrdma-{user}")))?;
    std::fs::DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    let found = std::fs::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("{folder:?} is not this user's own folder")));
    }
    // The loader would only warn, and the program would run without the device.
    if rustix::fs::statvfs(&folder)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other(format!("{folder:?} is mounted noexec")));
    }
    let mut hasher = DefaultHasher::new();
    EMBEDDED.hash(&mut hasher);
    let path = folder.join(format!("{:016x}-{LIBRARY}", hasher.finish()));
    if !std::fs::read(&path).is_ok_and(|bytes| bytes == EMBEDDED) {
        let mut draft = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o644))
            .tempfile_in(folder)?;
        draft.write_all(EMBEDDED)?;
        draft.persist(&path)?;
    }
    Ok(path)
}
