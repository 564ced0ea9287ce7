//! The context's own certificate authority, and the X.509 certificates that it issues (RFC 5280).

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::curve;
use super::hash::{Digest, sha256};

const INTEGER: u8 = 2;
const BITS: u8 = 3;
const BYTES: u8 = 4;
const SEQUENCE: u8 = 0x30;

const ECDSA_WITH_SHA256: &[u8] = b"\x30\x0A\x06\x08\x2A\x86\x48\xCE\x3D\x04\x03\x02";
const P256_KEY: &[u8] =
    b"\x30\x13\x06\x07\x2A\x86\x48\xCE\x3D\x02\x01\x06\x08\x2A\x86\x48\xCE\x3D\x03\x01\x07";
const SERVER_AUTHENTICATION: &[u8] = b"\x06\x08\x2B\x06\x01\x05\x05\x07\x03\x01";
const ALWAYS_VALID: &[u8] = b"\x30\x20\x17\x0D700101000000Z\x18\x0F99991231235959Z";
const TRUE: &[u8] = b"\x01\x01\xFF";

const ROOT: &str = "Dandelion context root";

/// A key that signs both the certificates and the handshakes.
///
/// It must be secret. A program may check a chain from outside against the same roots, as for a signed webhook.
#[derive(Clone)]
pub struct Authority {
    key: Digest,
    public_key: Vec<u8>,
}

/// A value in DER, of under 64 KiB.
fn value(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let header = match content.len().to_be_bytes() {
        [.., 0, low @ ..0x80] => vec![tag, low],
        [.., 0, low] => vec![tag, 0x81, low],
        [.., high, low] => vec![tag, 0x82, high, low],
    };
    [header, content].concat()
}

fn integer(mut digits: &[u8]) -> Vec<u8> {
    while let [0, rest @ ..] = digits {
        digits = rest;
    }
    value(INTEGER, &[if matches!(digits, [..0x80, ..]) { &[] } else { &[0] }, digits])
}

fn name(common_name: &str) -> Vec<u8> {
    let pair = value(SEQUENCE, &[b"\x06\x03\x55\x04\x03", &value(0x0C, &[common_name.as_bytes()])]);
    value(SEQUENCE, &[&value(0x31, &[&pair])])
}

/// The extension 2.5.29.`number`.
fn extension(number: u8, is_critical: bool, content: &[u8]) -> Vec<u8> {
    let critical = if is_critical { TRUE } else { &[] };
    value(SEQUENCE, &[&[6, 3, 0x55, 0x1D, number], critical, &value(BYTES, &[content])])
}

impl Authority {
    /// The authority whose `key` is these secret, random bytes.
    pub fn new(key: [u8; 32]) -> Self {
        Self { key, public_key: curve::public_key(&key) }
    }

    /// Its own certificate, as a file of trusted roots.
    pub fn roots(&self) -> Vec<u8> {
        const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        // Its key's id, that it is an authority, and that it signs certificates.
        let extensions = [
            extension(14, false, &value(BYTES, &[&self.key_id()])),
            extension(19, true, &value(SEQUENCE, &[TRUE])),
            extension(15, true, &value(BITS, &[&[2, 4]])),
        ];
        let mut text = b"-----BEGIN CERTIFICATE-----\n".to_vec();
        for line in self.certificate(ROOT, &extensions.concat()).chunks(48) {
            for group in line.chunks(3) {
                let bits =
                    (0..3).fold(0, |all, at| all << 8 | usize::from(*group.get(at).unwrap_or(&0)));
                let digit =
                    |at| if at <= group.len() { DIGITS[bits >> (18 - 6 * at) & 63] } else { b'=' };
                text.extend([0, 1, 2, 3].map(digit));
            }
            text.push(b'\n');
        }
        text.extend(b"-----END CERTIFICATE-----\n");
        text
    }

    /// A server's certificate for this `name` and this `address`.
    pub(super) fn issue(&self, name: Option<&str>, address: IpAddr) -> Vec<u8> {
        let name = name.map(|name| value(0x82, &[name.as_bytes()])).unwrap_or_default();
        let address = match address {
            IpAddr::V4(address) => value(0x87, &[&address.octets()]),
            IpAddr::V6(address) => value(0x87, &[&address.octets()]),
        };
        // Its issuer's id, its names, and its use.
        let extensions = [
            extension(35, false, &value(SEQUENCE, &[&value(0x80, &[&self.key_id()])])),
            extension(17, false, &value(SEQUENCE, &[&name, &address])),
            extension(37, false, &value(SEQUENCE, &[SERVER_AUTHENTICATION])),
        ];
        self.certificate("Dandelion context", &extensions.concat())
    }

    fn key_id(&self) -> Vec<u8> {
        sha256(&self.public_key)[..20].to_vec()
    }

    fn certificate(&self, subject: &str, extensions: &[u8]) -> Vec<u8> {
        let (version, serial) = (b"\xA0\x03\x02\x01\x02", integer(&sha256(extensions)[..16]));
        let key = value(SEQUENCE, &[P256_KEY, &value(BITS, &[&[0], &self.public_key])]);
        let (issuer, subject) = (name(ROOT), name(subject));
        let extensions = value(0xA3, &[&value(SEQUENCE, &[extensions])]);
        let signed = value(
            SEQUENCE,
            &[
                version,
                &serial,
                ECDSA_WITH_SHA256,
                &issuer,
                ALWAYS_VALID,
                &subject,
                &key,
                &extensions,
            ],
        );
        value(SEQUENCE, &[&signed, ECDSA_WITH_SHA256, &value(BITS, &[&[0], &self.sign(&signed)])])
    }

    /// An ECDSA signature, in DER.
    pub(super) fn sign(&self, message: &[u8]) -> Vec<u8> {
        let [r, s] = curve::sign(&self.key, &sha256(message));
        value(SEQUENCE, &[&integer(&r), &integer(&s)])
    }
}
