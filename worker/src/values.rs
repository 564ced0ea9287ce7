//! Parsers for values that both flags and TOML files have. Each error is worded `cause; fix`.

use std::ffi::OsStr;
use std::net::{SocketAddr, ToSocketAddrs};

use dandelion_data::{MAX_NAME, NAME_RULE, is_name};
use dandelion_dispatcher::io::AllowedHost;

/// An argument for a compiler or for Cargo.
pub fn text(text: &str) -> Result<String, String> {
    if text.contains('\0') {
        return Err("a program cannot be given a NUL here; remove it".into());
    }
    Ok(text.into())
}

pub fn name(text: &str) -> Result<String, String> {
    if is_name(text) {
        Ok(text.into())
    } else {
        Err(format!("`{text}` is not a name; {NAME_RULE}"))
    }
}

/// The name of a function or composition of one's own.
pub fn own_name(text: &str) -> Result<String, String> {
    if text.starts_with("system_") {
        return Err(format!("`system_` starts the names of I/O functions only; rename `{text}`"));
    }
    name(text)
}

/// The nearest thing to a file's name that is a name, for what nothing needs to call.
pub fn name_after(file: &OsStr) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let text: String = file.to_string_lossy().chars().map(keep).take(MAX_NAME - 1).collect();
    own_name(&text).unwrap_or_else(|_| format!("_{text}"))
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| format!("`{text}` is not a count; write a whole number from 1 up"))
}

pub fn host(text: &str) -> Result<AllowedHost, String> {
    text.trim().parse().map_err(|error| format!("`{text}` cannot be allowed: {error}"))
}

/// A port by itself is on loopback. Of a name's addresses, one of IPv4 is preferred.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = match text.parse::<u16>() {
        Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
        Err(_) => text.to_socket_addrs(),
    };
    found.ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| {
        format!("`{text}` is not an address to listen on; write one like 127.0.0.1:8080")
    })
}
