//! The files, and the operations on them.

use crate::xdr::{Arguments, Results};
use crate::{Compound, Server, Status};
use std::collections::BTreeMap;

/// The root's index.
pub const ROOT: usize = 0;

const NOENT: u32 = 2;
const EXIST: u32 = 17;
const NOTDIR: u32 = 20;
const ISDIR: u32 = 21;
const GRACE: u32 = 10013;

/// A file, a directory or a symbolic link.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Its `nfs_ftype4`.
    pub kind: u32,
    /// Its permission bits, which nothing checks.
    pub mode: u32,
    /// A file's bytes.
    pub data: Vec<u8>,
    /// Those that a restart would leave.
    pub stable: Vec<u8>,
    /// A directory's entries, whose names may be any bytes.
    pub entries: BTreeMap<Vec<u8>, usize>,
    /// A directory's parent.
    pub parent: usize,
}

impl Node {
    /// An empty directory in `parent`.
    pub fn directory(parent: usize) -> Self {
        Self { kind: 2, mode: 0o755, parent, ..Self::default() }
    }

    /// A regular file.
    pub fn file(data: &[u8]) -> Self {
        Self { kind: 1, mode: 0o644, data: data.into(), stable: data.into(), ..Self::default() }
    }

    fn put_attributes(&self, out: &mut Results) {
        let mut values = Results::default();
        values.words(&[self.kind]).long(self.data.len() as u64).words(&[self.mode]);
        values.long(1_700_000_000).words(&[0]);
        out.words(&[2, 1 << 1 | 1 << 4, 1 << 1 | 1 << 21]).opaque(&values.0);
    }
}

fn store(file: &mut Vec<u8>, offset: usize, data: &[u8]) {
    file.resize(file.len().max(offset + data.len()), 0);
    file[offset..][..data.len()].copy_from_slice(data);
}

impl Server {
    /// Adds a node to a directory, and returns its index.
    pub fn add(&mut self, directory: usize, name: impl AsRef<[u8]>, node: Node) -> usize {
        let index = self.nodes.len();
        self.nodes.push(node);
        self.nodes[directory].entries.insert(name.as_ref().into(), index);
        index
    }

    /// The node at a path from the root.
    pub fn find(&self, path: &str) -> Option<&Node> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        let step = |node: &Node, name: &str| self.nodes.get(*node.entries.get(name.as_bytes())?);
        names.try_fold(&self.nodes[ROOT], step)
    }

    fn entry(&self, directory: usize, name: &[u8]) -> Result<Option<usize>, u32> {
        match self.nodes[directory].kind {
            2 => Ok(self.nodes[directory].entries.get(name).copied()),
            5 => Err(10029),
            _ => Err(NOTDIR),
        }
    }

    fn shortened(&mut self, len: usize) -> usize {
        if self.random.f64() < self.faults.short { self.random.usize(..=len) } else { len }
    }

    pub(crate) fn file_operation(
        &mut self,
        operation: u32,
        state: &mut Compound,
        from: &mut Arguments<'_>,
        out: &mut Results,
    ) -> Status {
        let current = state.current;
        if self.in_grace && matches!(operation, 18 | 25 | 28 | 29 | 34 | 38) {
            return Err(GRACE);
        }
        if matches!(operation, 25 | 38) && self.nodes[current].kind != 1 {
            return Err(ISDIR);
        }
        match operation {
            24 => state.current = ROOT,
            22 => {
                let index =
                    from.opaque().first_chunk().map(|bytes| u64::from_be_bytes(*bytes) as usize);
                state.current = index.filter(|index| *index < self.nodes.len()).ok_or(70u32)?;
            }
            32 => state.saved = current,
            15 => state.current = self.entry(current, from.opaque())?.ok_or(NOENT)?,
            16 => state.current = self.nodes[current].parent,
            10 => {
                let mut handle = (current as u64).to_be_bytes().to_vec();
                handle.resize(if self.faults.long_handles { 128 } else { 9 }, 7);
                out.opaque(&handle);
            }
            9 => match from.bitmap() {
                0x400 => _ = out.words(&[1, 0x400, 4, self.lease]),
                _ => self.nodes[current].put_attributes(out),
            },
            18 => self.open(state, from, out)?,
            4 => {
                assert_eq!(from.take(20)[4..8], [0, 0, 0, 1], "CLOSE has the current stateid");
                assert!(std::mem::take(&mut state.is_open));
                out.words(&[0; 4]);
            }
            6 => {
                let (kind, name, (_, mode)) = (from.word(), from.opaque(), from.attributes());
                self.entry(current, name)?.map_or(Ok(()), |_| Err(EXIST))?;
                let node = Node { kind, mode: mode.unwrap(), ..Node::directory(current) };
                state.current = self.add(current, name, node);
                out.words(&[0; 6]);
            }
            28 => {
                let name = from.opaque();
                let node = self.entry(current, name)?.ok_or(NOENT)?;
                self.nodes[node].entries.is_empty().then_some(()).ok_or(66u32)?;
                self.nodes[current].entries.remove(name);
                out.words(&[0; 5]);
            }
            29 => {
                let node = self.nodes[state.saved].entries.remove(from.opaque()).ok_or(NOENT)?;
                self.nodes[current].entries.insert(from.opaque().into(), node);
                out.words(&[0; 10]);
            }
            34 => {
                let (_, (size, mode)) = (from.take(16), from.attributes());
                let node = &mut self.nodes[current];
                node.mode = mode.unwrap_or(node.mode);
                for bytes in [&mut node.data, &mut node.stable] {
                    size.into_iter().for_each(|size| bytes.resize(size as usize, 0));
                }
                out.words(&[0]);
            }
            26 => self.list(current, from, out)?,
            25 => {
                let (_, offset, count) = (from.take(16), from.long() as usize, from.word());
                let count = self.shortened(count as usize);
                let rest = self.nodes[current].data.get(offset..).unwrap_or_default();
                out.words(&[(rest.len() <= count).into()]).opaque(&rest[..count.min(rest.len())]);
            }
            38 => {
                let (_, offset, stability) = (from.take(16), from.long() as usize, from.word());
                let data = from.opaque();
                let data = &data[..self.shortened(data.len())];
                store(&mut self.nodes[current].data, offset, data);
                if stability != 0 {
                    store(&mut self.nodes[current].stable, offset, data);
                }
                out.words(&[data.len() as u32, stability]).long(self.boot);
            }
            5 => {
                from.take(12);
                self.nodes[current].stable = self.nodes[current].data.clone();
                out.long(self.boot);
            }
            _ => panic!("the client does not use operation {operation}"),
        }
        Ok(())
    }

    fn open(
        &mut self,
        state: &mut Compound,
        from: &mut Arguments<'_>,
        out: &mut Results,
    ) -> Status {
        let (_, _, _, is_guarded) = (from.take(20), from.opaque(), from.word(), from.word() == 1);
        let ((_, mode), _, name) = (from.attributes(), from.word(), from.opaque());
        state.current = match self.entry(state.current, name)? {
            Some(_) if is_guarded => return Err(EXIST),
            Some(found) => found,
            None => self.add(state.current, name, Node { mode: mode.unwrap(), ..Node::file(&[]) }),
        };
        state.is_open = true;
        // No delegation, because none was wanted.
        out.words(&[0; 11]).words(&[3, 0]);
        Ok(())
    }

    fn list(&self, directory: usize, from: &mut Arguments<'_>, out: &mut Results) -> Status {
        let (cookie, _, _, room) = (from.long(), from.long(), from.word(), from.word() as usize);
        from.bitmap();
        self.entry(directory, b"")?;
        out.long(77);
        let entries = (3..).zip(&self.nodes[directory].entries).filter(|(at, _)| *at > cookie);
        for (cookie, (name, node)) in entries {
            let mut entry = Results::default();
            self.nodes[*node].put_attributes(entry.words(&[1]).long(cookie).opaque(name));
            if out.0.len() + entry.0.len() + 8 > room {
                out.words(&[0, 0]);
                return if out.0.len() > 16 { Ok(()) } else { Err(10005) };
            }
            out.0.extend(entry.0);
        }
        out.words(&[0, 1]);
        Ok(())
    }
}
