//! `sockaddr_in` and `sockaddr_in6`.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::errno::{EAFNOSUPPORT, EINVAL, Result, require};
use crate::kernel::files::sockets::put_sized;
use crate::user;

pub const INET: u16 = 2;
pub const INET6: u16 = 10;

pub fn loopback(is_v6: bool) -> SocketAddr {
    if is_v6 { (Ipv6Addr::LOCALHOST, 0).into() } else { (Ipv4Addr::LOCALHOST, 0).into() }
}

pub fn unspecified(is_v6: bool) -> SocketAddr {
    if is_v6 { (Ipv6Addr::UNSPECIFIED, 0).into() } else { (Ipv4Addr::UNSPECIFIED, 0).into() }
}

pub fn read(address: usize, len: usize, is_v6: bool) -> Result<SocketAddr> {
    require(len as u32 >= 16, EINVAL)?;
    let [family, port] = user::read::<[u16; 2]>(address)?;
    require(family == if is_v6 { INET6 } else { INET }, EAFNOSUPPORT)?;
    require(!is_v6 || len as u32 >= 24, EINVAL)?;
    let host = match is_v6 {
        true => IpAddr::from(user::read::<[u8; 16]>(address + 8)?),
        false => IpAddr::from(user::read::<[u8; 4]>(address + 4)?),
    };
    Ok((host, u16::from_be(port)).into())
}

pub fn write(address: usize, len: usize, value: SocketAddr) -> Result {
    let port = value.port().to_be_bytes();
    let bytes = match value.ip() {
        IpAddr::V4(host) => [&INET.to_le_bytes()[..], &port, &host.octets(), &[0; 8]].concat(),
        IpAddr::V6(host) => {
            [&INET6.to_le_bytes()[..], &port, &[0; 4], &host.octets(), &[0; 4]].concat()
        }
    };
    put_sized(address, len, &bytes)
}
