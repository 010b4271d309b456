//! Telling whether descriptors are still ours. A daemon may close them all with `closefrom`, and its
//! own files then get their numbers.

use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A file's device and inode. Only a socket's and a pipe's are its own: all epoll descriptors,
/// eventfds and timerfds have the same.
#[derive(Clone, Copy, PartialEq)]
struct Identity {
    inode: (u64, u64),
    is_unique: bool,
}

fn identify(fd: RawFd) -> Option<Identity> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: any number may be given to fstat, and it initialises `status` if it succeeds.
    let status =
        unsafe { (libc::fstat64(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    let is_unique = matches!(status.st_mode & libc::S_IFMT, libc::S_IFSOCK | libc::S_IFIFO);
    Some(Identity { inode: (status.st_dev, status.st_ino), is_unique })
}

/// Descriptors, with the files that they stood for when it was made. It owns none of them.
pub struct DescriptorSet {
    files: Vec<(RawFd, Option<Identity>)>,
    is_lost: AtomicBool,
}

impl DescriptorSet {
    /// The last should be a socket or a pipe, and have the highest number.
    pub fn new(descriptors: impl IntoIterator<Item = RawFd>) -> Self {
        let files = descriptors.into_iter().map(|fd| (fd, identify(fd))).collect();
        Self { files, is_lost: AtomicBool::new(false) }
    }

    /// Their numbers.
    pub fn numbers(&self) -> impl Iterator<Item = RawFd> {
        self.files.iter().map(|(fd, _)| *fd)
    }

    fn check<'a>(&self, mut files: impl Iterator<Item = &'a (RawFd, Option<Identity>)>) -> bool {
        if files.any(|(fd, file)| identify(*fd) != *file) {
            self.is_lost.store(true, Relaxed);
        }
        !self.is_lost.load(Relaxed)
    }

    /// Whether all still stand for the same files. Once this is false, it stays so.
    pub fn is_intact(&self) -> bool {
        self.check(self.files.iter())
    }

    /// As [`Self::is_intact`], with one system call. It checks only the last, which `closefrom` closes
    /// if it closes any.
    pub fn seems_intact(&self) -> bool {
        self.check(self.files.last().into_iter())
    }

    /// Closes those that are certain to be ours still: all if it is intact, and otherwise the sockets
    /// and pipes that are unchanged. Those in `kept` stay open.
    ///
    /// # Safety
    ///
    /// Whatever owns them never uses or closes them afterwards.
    pub unsafe fn close(&self, kept: &[RawFd]) {
        let is_intact = self.is_intact();
        for &(fd, file) in self.files.iter().filter(|(fd, _)| !kept.contains(fd)) {
            if file.is_some_and(|file| (is_intact || file.is_unique) && identify(fd) == Some(file))
            {
                // SAFETY: it is still the file that its owner has given up, as this function requires.
                unsafe { libc::close(fd) };
            }
        }
    }
}
