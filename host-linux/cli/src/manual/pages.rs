//! The text of the manual's pages.

use super::Page;
use crate::exit::Exit;

const COMMON: &[Exit] = &[Exit::SUCCESS, Exit::FAILED, Exit::USAGE];
const CALLS: &[Exit] = &[Exit::NO_ANSWER, Exit::REJECTED, Exit::NO_PROGRAM];
const FILES: &[Exit] = &[Exit::NO_FILE, Exit::DENIED, Exit::NO_SPACE];
const STOPPED: &[Exit] = &[Exit::INTERRUPTED];
const REPORTS: &[Exit] = &[Exit::NOT_READY, Exit::RDMA_ONLY];
const LISTENER: &[Exit] = &[Exit::NOT_READY, Exit::NOT_WANTED, Exit::RDMA_ONLY];
const STARTS: &[Exit] = &[Exit::NOT_SET_UP, Exit::NOT_EXECUTABLE, Exit::NOT_FOUND];

const NFS_CONF: &[(&str, &str)] = &[(
    "/etc/nfs.conf, /etc/nfs.conf.d/*.conf",
    "rdma and rdma-port under [nfsd] choose the port, or turn RDMA off.",
)];

const PORTS: &str = "RoCE packets go to UDP port 4791 in both directions, so open that in both \
    firewalls. Port 20049 travels inside them. RoCE has no authentication or encryption, and does \
    not pass NAT.";

const SIGNALS: &str = "SIGTERM and SIGINT stop it, once it has answered the calls in flight or 5 s \
    have passed. SIGHUP reloads the `--config` file, whose TOML settings are named as the flags are. A \
    reload changes allow, upstream, source, max-connections-per-address and call-timeout, and keeps \
    the clients that are still allowed.";

const REMOTE_PATH: &str = "A remote path is HOST:/PATH or HOST:PORT:/PATH, as in a mount with \
    vers=4.1, and the port is 20049 by default. The server sees your user and groups, through \
    AUTH_SYS. Symbolic links on the server are not followed.";

const PLAIN: Page = Page {
    command: "",
    paragraphs: &[],
    examples: &[],
    exits: &[COMMON],
    environment: &[],
    files: &[],
    reference: "command.md",
};

pub const PAGES: &[Page] = &[
    Page {
        command: "nfsrdma",
        paragraphs: &[
            "nfsrdma carries NFS and other ONC RPC programs over RDMA. It uses a kernel RDMA device \
             where there is one. Its own software device, `soft`, speaks RoCEv2 on a UDP socket, and \
             needs no card, no kernel module and no root.",
            PORTS,
            "Up to 256 of one user's processes and threads share that port of an address. A process \
             named `nfsrdma-watch` runs beside each, and tells its peers if it is killed.",
            "An address is HOST, HOST:PORT or [IPV6]:PORT. An IPv6 link-local one needs its zone, as in \
             fe80::1%eth0. A TIME is a number of seconds, or has a unit, as in 500ms. With `--json`, a failure's `error` is the name beside its exit code.",
        ],
        examples: &["nfsrdma bench", "nfsrdma doctor"],
        exits: &[COMMON, CALLS, &[Exit::DAMAGED], LISTENER, FILES, STARTS, STOPPED],
        reference: "admin.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma gateway",
        paragraphs: &[
            "Accepts NFS over RDMA, and passes each client's calls to a TCP NFS server, the upstream. \
             `nfsrdma-gateway.service` runs it under systemd.",
            "By default the upstream sees the gateway's address in place of each client's, so its \
             exports must admit that address, and `--allow` decides who gets in. `--identity` and \
             `--source` let it tell clients apart. An export needs `insecure` unless the gateway has \
             `--resvport`, with which any user on an allowed client is trusted as root is.",
            SIGNALS,
            "A client beyond `--max-connections` is rejected. One that meets a shortage of memory, \
             descriptors or ports waits, and the log says why.",
            PORTS,
        ],
        examples: &[
            "nfsrdma gateway --listen 192.0.2.1 --upstream 127.0.0.1 --allow 192.0.2.0/24",
            "nfsrdma gateway --config /etc/nfsrdma-gateway.toml",
            "mount -t nfs -o vers=4.2,proto=rdma,port=20049 192.0.2.1:/export /mnt",
        ],
        files: &[("/etc/default/nfsrdma-gateway", "The flags of nfsrdma-gateway.service.")],
        reference: "gateway.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma proxy",
        paragraphs: &[
            "Accepts NFS over TCP, and passes each client's calls to an RDMA server, the upstream.",
            "The upstream sees the proxy's address in place of each client's, so `--allow` decides \
             who gets in. Linux's server treats every RDMA client as privileged.",
            SIGNALS,
            PORTS,
        ],
        examples: &[
            "nfsrdma proxy --listen 127.0.0.1 --upstream 192.0.2.1",
            "mount -t nfs -o vers=4.2,port=2049 127.0.0.1:/export /mnt",
        ],
        reference: "gateway.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma status",
        paragraphs: &[
            "Finds the gateways and proxies in this network namespace, and shows each client's calls, \
             bytes, latency and retransmissions, and what it is waiting for. Only root and a \
             process's own user may ask it.",
        ],
        examples: &["nfsrdma status", "nfsrdma status --watch", "nfsrdma status --json"],
        reference: "monitoring.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma ping",
        paragraphs: &[
            "Connects to an RPC-over-RDMA server and calls its NULL procedure. It prints the \
             latency, the credits, the inline sizes, the path MTU and the device. Through a gateway, \
             the answers come from the upstream.",
        ],
        examples: &[
            "nfsrdma ping 192.0.2.1",
            "nfsrdma ping 192.0.2.1 --count 1 --json",
            "nfsrdma ping 192.0.2.1 --size 8K",
            "nfsrdma ping 192.0.2.1 --dscp AF31",
        ],
        exits: &[COMMON, CALLS],
        ..PLAIN
    },
    Page {
        command: "nfsrdma check",
        paragraphs: &[
            "Connects, makes an NFSv4.1 session, finds the path and lists it. Then it writes a \
             temporary file through Read chunks, reads it back through Write chunks, compares the \
             bytes and removes the file. It needs no root, device or mount.",
            "If it may not write there, it reads a file that is there, says that it could only read, \
             and exits with 0. With `--json`, `result` is read_write or read_only, and a failure has \
             the `step`.",
            REMOTE_PATH,
        ],
        examples: &["nfsrdma check 192.0.2.1:/export", "nfsrdma check 192.0.2.1:/export --json"],
        exits: &[COMMON, CALLS, &[Exit::DAMAGED], FILES, STOPPED],
        reference: "files.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma ls",
        paragraphs: &[
            "Prints a directory's names in the order of their bytes. Control characters in them are \
             escaped, and bytes that are not UTF-8 become U+FFFD.",
            REMOTE_PATH,
        ],
        examples: &["nfsrdma ls 192.0.2.1:/", "nfsrdma ls -l 192.0.2.1:/export"],
        exits: &[COMMON, CALLS, FILES, STOPPED],
        reference: "files.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma cp",
        paragraphs: &[
            "Copies local files to a server, or a server's files to this machine. If DEST is a \
             directory, they go into it. A local `-` is standard input or output.",
            "Each file is written under a temporary name, made stable, and then renamed. So a copy \
             that fails or is interrupted leaves the old file, or none. It goes on after a lost \
             connection or a restart of the server, and keeps the holes of a sparse file.",
            REMOTE_PATH,
        ],
        examples: &[
            "nfsrdma cp results.csv 192.0.2.1:/export/",
            "nfsrdma cp -r 192.0.2.1:/export/logs .",
        ],
        exits: &[COMMON, CALLS, FILES, STOPPED],
        reference: "files.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma bench",
        paragraphs: &[
            "Moves data inline and through every kind of chunk, checks each byte, and prints the \
             speed. With no HOST it uses a built-in server: on loopback, or through the kernel device \
             that `--device` names, which checks a card. A HOST has to run `nfsrdma bench --listen`.",
        ],
        examples: &[
            "nfsrdma bench --device mlx4_0",
            "nfsrdma bench --listen 192.0.2.1 --allow 192.0.2.2",
            "nfsrdma bench 192.0.2.1",
        ],
        exits: &[COMMON, CALLS, &[Exit::DAMAGED]],
        ..PLAIN
    },
    Page {
        command: "nfsrdma run",
        paragraphs: &[
            "Runs an unmodified program that is dynamically linked to libibverbs or librdmacm. The \
             program and its children each see one RoCEv2 device, `nfsrdma0`. Programs on one machine \
             need no flag to reach each other.",
            "The program replaces nfsrdma, so once it has started, signals and the exit code are its own.",
            "Faults apply to what the program sends and to what it receives, so give them to one end only.",
        ],
        examples: &[
            "nfsrdma run -- ibv_devinfo",
            "nfsrdma run --loss 1% --explain -- make check",
            "nfsrdma run --strict --devices 2 --at 1s:link-down -- ./server",
        ],
        exits: &[&[Exit::USAGE, Exit::MISTAKE], STARTS],
        environment: &[
            (
                "NFSRDMA_PRELOAD",
                "The path of libnfsrdma_preload.so, if it is neither beside the command nor in \
             ../lib/nfsrdma from there.",
            ),
            (
                "LD_PRELOAD, ASAN_OPTIONS",
                "The program gets these with an addition each, so that it loads the library, and \
             AddressSanitizer lets it.",
            ),
        ],
        reference: "programs.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma raise",
        paragraphs: &[
            "It is for a test script, and raises the same events as `nfsrdma run --at`. When it returns, the \
             program can read them. It waits up to 5 s for the program to open its device.",
        ],
        examples: &["nfsrdma raise link-down 4711", "nfsrdma raise device-removed:1 4711 4712"],
        exits: &[&[Exit::SUCCESS, Exit::FAILED, Exit::USAGE]],
        reference: "strict.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma nfsd",
        paragraphs: &[
            "These commands are for a machine with an RDMA card or Soft-RoCE, whose kernel \
             can serve NFS over RDMA itself. Without one, use `nfsrdma gateway`.",
        ],
        examples: &["nfsrdma nfsd enable", "nfsrdma nfsd status"],
        exits: &[COMMON, LISTENER],
        reference: "nfsd.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma nfsd enable",
        paragraphs: &[
            "If nfsd has threads and an RDMA port is active, it loads rpcrdma, adds the listener and \
             reads it back. Otherwise it changes nothing, and names all that is missing. It is safe to \
             repeat. Use it in place of a write to /proc/fs/nfsd/portlist, which leaves nfsd without \
             TCP if it comes too early.",
            "`nfsrdma-listener.service` runs it whenever nfs-server starts.",
        ],
        examples: &["nfsrdma nfsd enable --wait 60", "systemctl enable --now nfsrdma-listener"],
        exits: &[COMMON, LISTENER],
        files: NFS_CONF,
        reference: "nfsd.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma nfsd status",
        paragraphs: &[
            "Shows what `nfsrdma doctor` shows, but whatever keeps nfsd from serving RDMA \
             is an error. It changes nothing. Only root can read nfsd's threads.",
        ],
        examples: &["nfsrdma nfsd status --json"],
        exits: &[COMMON, REPORTS],
        files: NFS_CONF,
        reference: "nfsd.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma doctor",
        paragraphs: &[
            "Shows nfsd's threads and listeners, the RDMA devices, the modules and the memlock limit, \
             and then each finding with its remedy. It changes nothing.",
            "It suits any machine: what keeps nfsd from serving RDMA is only a note, unless nfs.conf, \
             an RDMA listener or `--port` asks for that. Beside a running gateway it checks that instead.",
        ],
        examples: &["nfsrdma doctor"],
        exits: &[COMMON, REPORTS],
        files: NFS_CONF,
        reference: "nfsd.md",
        ..PLAIN
    },
    Page {
        command: "nfsrdma completions",
        paragraphs: &[
            "Prints the script that completes nfsrdma's commands and flags. `make install` \
             and the Debian package have put it in place already; `cargo install` has not.",
        ],
        examples: &["nfsrdma completions fish >~/.config/fish/completions/nfsrdma.fish"],
        ..PLAIN
    },
    Page {
        command: "nfsrdma man-pages",
        paragraphs: &[
            "Writes a page for each command. `make install` and the Debian package have \
             put them in place already; `cargo install` has not.",
        ],
        examples: &["nfsrdma man-pages ~/.local/share/man/man1"],
        ..PLAIN
    },
];
