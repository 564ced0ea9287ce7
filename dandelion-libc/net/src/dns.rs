//! Answers every name look-up with a made-up address (RFC 1035). The worker looks up the real one for each request.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr};

/// The made-up addresses are in 198.18.0.0/15, which RFC 2544 keeps off the internet.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const COUNT: usize = (1 << 17) - 2;

const HEADER: usize = 12;
const NO_SUCH_NAME: u8 = 3;
const NOT_IMPLEMENTED: u8 = 4;

/// The names that have been looked up.
#[derive(Default)]
pub struct Names {
    addresses: BTreeMap<String, u32>,
    in_order: Vec<String>,
}

impl Names {
    /// The response to a query, unless that is malformed.
    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut rest, mut name) = (query.get(HEADER..)?, String::new());
        while let length @ 1.. = *rest.split_off_first()? {
            name.extend((!name.is_empty()).then_some('.'));
            let label = rest.split_off(..length.into())?;
            name.extend(label.iter().map(|it| char::from(it.to_ascii_lowercase())));
        }
        let kind = u16::from_be_bytes(*rest.split_off(..4)?.first_chunk()?);
        let is_host = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        let (code, address) = match kind {
            _ if name.is_empty() || !is_host => (NO_SUCH_NAME, None),
            1 => (0, Some(self.address_of(name)?)),
            // It has no alias, no IPv6 address and no hints for HTTPS.
            5 | 28 | 65 => (0, None),
            _ => (NOT_IMPLEMENTED, None),
        };
        let mut response = query[..query.len() - rest.len()].to_vec();
        let (flags, answers) = (0x84 | query[2] & 1, address.is_some().into());
        response[2..HEADER].copy_from_slice(&[flags, 0x80 | code, 0, 1, 0, answers, 0, 0, 0, 0]);
        if let Some(address) = address {
            // The question's name, its type and class, a day to live, and four bytes.
            response.extend([0xC0, 12, 0, 1, 0, 1, 0, 1, 0x51, 0x80, 0, 4]);
            response.extend(address.to_be_bytes());
        }
        Some(response)
    }

    fn address_of(&mut self, name: String) -> Option<u32> {
        if let Some(&address) = self.addresses.get(&name) {
            return Some(address);
        }
        let count = Some(self.in_order.len()).filter(|&it| it < COUNT)?;
        let address = FIRST + u32::try_from(count).ok()?;
        self.addresses.insert(name.clone(), address);
        self.in_order.push(name);
        Some(address)
    }

    /// The name that `address` stands for.
    pub fn name_of(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        self.in_order.get(address.to_bits().checked_sub(FIRST)? as usize).map(String::as_str)
    }
}
