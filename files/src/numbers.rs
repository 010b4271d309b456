//! The numbers of NFSv4.1 (RFC 5662).

pub const PROGRAM: u32 = 100_003;
pub const VERSION: u32 = 4;
pub const MINOR_VERSION: u32 = 1;
pub const COMPOUND: u32 = 1;
pub const AUTH_SYS: u32 = 1;

pub const CLOSE: u32 = 4;
pub const COMMIT: u32 = 5;
pub const CREATE: u32 = 6;
pub const GETATTR: u32 = 9;
pub const GETFH: u32 = 10;
pub const LOOKUP: u32 = 15;
pub const LOOKUPP: u32 = 16;
pub const OPEN: u32 = 18;
pub const PUTFH: u32 = 22;
pub const PUTROOTFH: u32 = 24;
pub const READ: u32 = 25;
pub const READDIR: u32 = 26;
pub const REMOVE: u32 = 28;
pub const RENAME: u32 = 29;
pub const SAVEFH: u32 = 32;
pub const SETATTR: u32 = 34;
pub const WRITE: u32 = 38;
pub const EXCHANGE_ID: u32 = 42;
pub const CREATE_SESSION: u32 = 43;
pub const DESTROY_SESSION: u32 = 44;
pub const SEQUENCE: u32 = 53;
pub const DESTROY_CLIENTID: u32 = 57;
pub const RECLAIM_COMPLETE: u32 = 58;

pub const ATTRIBUTE_TYPE: u64 = 1 << 1;
pub const ATTRIBUTE_SIZE: u64 = 1 << 4;
pub const ATTRIBUTE_LEASE_TIME: u64 = 1 << 10;
pub const ATTRIBUTE_RDATTR_ERROR: u64 = 1 << 11;
pub const ATTRIBUTE_MODE: u64 = 1 << 33;
pub const ATTRIBUTE_TIME_MODIFY: u64 = 1 << 53;

pub const NF4REG: u32 = 1;
pub const NF4DIR: u32 = 2;
pub const NF4LNK: u32 = 5;

pub const UNSTABLE: u32 = 0;
pub const FILE_SYNC: u32 = 2;

pub const EXCHGID_FLAG_USE_NON_PNFS: u32 = 0x1_0000;
pub const SHARE_ACCESS_WRITE: u32 = 2;
pub const SHARE_ACCESS_WANT_NO_DELEG: u32 = 0x400;
pub const OPEN_DELEGATE_NONE_EXT: u32 = 3;

/// The special stateids of RFC 8881, 8.2.3.
pub const ANONYMOUS_STATEID: [u32; 4] = [0; 4];
pub const CURRENT_STATEID: [u32; 4] = [1, 0, 0, 0];

/// The lengths of SEQUENCE's arguments and of its results.
pub const SEQUENCE_ARGUMENTS: usize = 32;
pub const SEQUENCE_RESULTS: usize = 36;
