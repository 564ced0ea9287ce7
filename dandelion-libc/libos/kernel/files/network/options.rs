//! Socket options. But for the time-out, those that exist tune packets and buffers, of which there are none.

use alloc::vec::Vec;

use super::{DATAGRAM, INET, INET6, Role, Socket};
use crate::errno::{EINVAL, ENOPROTOOPT, Result, require};
use crate::kernel::files::sockets::{STREAM, put_sized};
use crate::user;

/// A level and a number.
type Name = [u32; 2];

const RECEIVE_TIMEOUT: Name = [1, 20];

/// The values that have been set.
#[derive(Default)]
pub struct Options(Vec<(Name, Vec<u8>)>);

/// The value of an option that has not been set.
fn default(name: Name) -> Result<&'static [u8]> {
    Ok(match name {
        // The two buffers.
        [1, 7 | 8] => &[0, 0, 4, 0],
        // `SO_LINGER`, and the two time-outs. Sending never waits.
        [1, 13] => &[0; 8],
        [1, 20 | 21] => &[0; 16],
        // Reuse of addresses and ports, broadcasts, keep-alives and priority.
        [1, 2 | 6 | 9 | 12 | 15]
        // IP's type of service, hops, fragments, errors and choice of port, and IPv6's kin of those.
        | [0, 1 | 2 | 10 | 11 | 24]
        | [41, 16 | 23 | 25 | 26 | 67]
        // TCP's delays, segments, keep-alives, retries and acknowledgements.
        | [6, 1..=9 | 12 | 18 | 23 | 25] => &[0; 4],
        _ => return Err(ENOPROTOOPT),
    })
}

impl Options {
    pub fn set(&mut self, name: Name, address: usize, len: usize) -> Result {
        let size = default(name)?.len();
        require(len >= size, EINVAL)?;
        let value = user::bytes(address, size)?.to_vec();
        self.0.retain(|it| it.0 != name);
        self.0.push((name, value));
        Ok(0)
    }

    fn get(&self, name: Name) -> Result<&[u8]> {
        self.0.iter().find(|it| it.0 == name).map_or(default(name), |it| Ok(&it.1))
    }

    pub fn receive_timeout(&self) -> Option<u64> {
        let [seconds, micros] = dandelion_abi::read_words(self.get(RECEIVE_TIMEOUT).ok()?)?;
        let micros = (seconds as u64).saturating_mul(1_000_000).saturating_add(micros as u64);
        Some(micros.saturating_mul(1000)).filter(|&it| it > 0)
    }
}

impl Socket {
    pub(super) fn option(&self, name: Name, address: usize, len: usize) -> Result {
        let is_stream = !matches!(self.role, Role::Datagrams(_));
        // Its type, its error, whether it listens, its protocol, and its family.
        let value = match (name, &self.role) {
            ([1, 3], _) => [DATAGRAM, STREAM][usize::from(is_stream)],
            ([1, 4], Role::Client(connection)) => connection.errno().into(),
            ([1, 30], Role::Listening) => 1,
            ([1, 4 | 30], _) => 0,
            ([1, 38], _) => [17, 6][usize::from(is_stream)],
            ([1, 39], _) => [INET, INET6][usize::from(self.is_v6)].into(),
            _ => return put_sized(address, len, self.options.get(name)?),
        };
        put_sized(address, len, &value.to_le_bytes())
    }
}
