//! Keeps secrets and this machine's identity out of bundles, which are sent to workers and kept in recordings.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::{env, fs};

use memchr::memmem;

use super::root::{is_within, split};
use super::{Resolved, Root};

/// Accounts, keys, and what tells one machine from another. A name in `/etc` counts with any ending.
const IDENTITY: [&str; 27] = [
    "/etc/NetworkManager",
    "/etc/apt/auth",
    "/etc/crypttab",
    "/etc/environment",
    "/etc/fstab",
    "/etc/group",
    "/etc/gshadow",
    "/etc/hostid",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/krb5.keytab",
    "/etc/letsencrypt",
    "/etc/machine-",
    "/etc/mailname",
    "/etc/netplan",
    "/etc/passwd",
    "/etc/pki/tls/private",
    "/etc/resolv.conf",
    "/etc/security",
    "/etc/shadow",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/subgid",
    "/etc/subuid",
    "/etc/sudoers",
    "/etc/wireguard",
    "/var/lib/dbus/machine-id",
];

/// What belongs to a running system. A function has its own.
const LIVE: [&str; 5] = ["/dev", "/proc", "/sys", "/run", "/var/run"];

/// The settings that a function must not take over from this machine.
const OWN_SETTINGS: [&str; 4] =
    ["/etc/ld.so.", "/etc/localtime", "/etc/nsswitch.conf", "/etc/timezone"];

/// No private key is larger.
const MAX_KEY: u64 = 64 << 10;

/// Whether a file may be bundled.
pub(super) enum Verdict {
    Public,
    /// It may not, for this reason.
    Private(&'static str),
    /// It is a package's settings, with changes.
    Edited,
}

/// The MD5 hash of each file that dpkg's packages ship in `/etc`. `None` on a system without dpkg.
#[derive(Clone, Debug)]
pub(super) struct Shipped(Option<HashMap<String, String>>);

/// Why `found` is never bundled, if it is not.
pub(super) fn secret(found: &Resolved) -> Option<&'static str> {
    let path = &*found.path;
    let may_be_key = path.starts_with("/etc/")
        || path.ends_with(".pem")
        || path.ends_with(".key")
        || split(path).1.starts_with("id_");
    let holds_key =
        || fs::read(&found.source).is_ok_and(|it| memmem::find(&it, b"PRIVATE KEY-----").is_some());
    if IDENTITY.iter().any(|start| path.starts_with(start)) {
        Some("it holds accounts, keys or the identity of a machine")
    } else if LIVE.iter().any(|folder| is_within(path, folder)) {
        Some("it belongs to the running system")
    } else if may_be_key
        && found.metadata.is_file()
        && found.metadata.len() <= MAX_KEY
        && holds_key()
    {
        Some("it holds a private key")
    } else {
        None
    }
}

/// Why `found` is one user's own, if it is. Its folders are checked only `with_folders`.
pub(super) fn personal(root: &Root, found: &Resolved, with_folders: bool) -> Option<&'static str> {
    let is_public = |it: &Resolved| match it.metadata.is_dir() {
        true => it.metadata.mode() & 0o001 != 0,
        false => it.metadata.mode() & 0o004 != 0,
    };
    let mut folders = found.path.match_indices('/').skip(1).map(|(end, _)| &found.path[..end]);
    let home = env::var("HOME").ok().filter(|home| root.is_host() && home.len() > 1);
    if ["/home", "/root"].into_iter().chain(home.as_deref()).any(|it| is_within(&found.path, it)) {
        Some("it is in a home folder")
    } else if !is_public(found)
        || with_folders && !folders.all(|folder| root.entry(folder).is_ok_and(|it| is_public(&it)))
    {
        Some("not every user may read it")
    } else {
        None
    }
}

/// Judges a file in `/etc` that nobody has asked for. Settings often hold passwords, so it must be as its
/// package ships it. A tree without a package database was put together for the function, and is trusted.
pub(super) fn of_settings(root: &Root, found: &Resolved, shipped: &OnceCell<Shipped>) -> Verdict {
    let path = &*found.path;
    if OWN_SETTINGS.iter().any(|start| path.starts_with(start)) {
        return Verdict::Private("a function has its own");
    } else if !split(path).0.split('/').any(|name| name == "etc") || !found.metadata.is_file() {
        return Verdict::Public;
    }
    let is_same = |hash: &str| {
        fs::read(&found.source).is_ok_and(|it| format!("{:x}", md5::compute(it)) == hash)
    };
    match shipped.get_or_init(|| Shipped::read(root)).0.as_ref().map(|all| all.get(path)) {
        // Red Hat's systems have these, and no database that can be read here.
        _ if ["/etc/mime.types", "/etc/protocols", "/etc/services", "/etc/os-release"]
            .contains(&path) =>
        {
            Verdict::Public
        }
        None if !root.is_host() => Verdict::Public,
        None | Some(None) => Verdict::Private("no package is known to ship it"),
        Some(Some(hash)) if is_same(hash) => Verdict::Public,
        Some(Some(_)) => Verdict::Edited,
    }
}

impl Shipped {
    fn read(root: &Root) -> Self {
        Self(root.read_text("/var/lib/dpkg/status").map(|status| {
            let lines =
                memmem::find_iter(status.as_bytes(), b"\n /etc/").map(|at| &status[at + 2..]);
            let pairs = lines.filter_map(|rest| {
                let mut words = rest.lines().next()?.split(' ');
                Some((words.next()?.into(), words.next()?.into()))
            });
            pairs.collect()
        }))
    }
}
