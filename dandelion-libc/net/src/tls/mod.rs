//! The server's side of TLS 1.3 (RFC 8446), as far as it takes to satisfy a client in the same memory.
//!
//! It protects nothing, and must never face a network: the key exchange is no secret, and no tag or `Finished` is
//! checked. The worker makes the real connection, and checks the real certificate.

mod certificate;
mod curve;
mod hash;
mod record;

use alloc::vec::Vec;
use core::net::IpAddr;

pub use certificate::Authority;
use hash::{Digest, hmac, sha256};
pub(crate) use record::HANDSHAKE;
use record::{ALERT, APPLICATION_DATA, Keys};

pub const ONLY_HTTP_1: &str =
    "the client insists on a protocol other than HTTP/1.1, as gRPC does; let it use HTTP/1.1";
const TOO_NARROW: &str = "the client must allow TLS 1.3 with ChaCha20-Poly1305, ECDSA P-256, and X25519 or P-256; \
                          give it its default TLS settings";
const DISTRUSTED: &str = "the client rejects the certificate of the function's own connections; have it trust the system's \
                          roots, in /etc/ssl/certs/ca-certificates.crt, and pin none";
const DAMAGED: &str = "the client's TLS is damaged, or asks for more than one handshake";

const VERSION: [u8; 2] = [3, 4];
const CHACHA20_POLY1305: [u8; 2] = [0x13, 3];
const ECDSA_P256: [u8; 2] = [4, 3];
const X25519: [u8; 2] = [0, 29];
const P256: [u8; 2] = [0, 23];

const SUPPORTED_GROUPS: u8 = 10;
const SIGNATURE_ALGORITHMS: u8 = 13;
const ALPN: u8 = 16;
const SUPPORTED_VERSIONS: u8 = 43;
const KEY_SHARE: u8 = 51;

pub struct Session {
    authority: Authority,
    certificate: Vec<u8>,
    /// The start of a record, and of the `ClientHello`.
    partial: Vec<u8>,
    hello: Vec<u8>,
    /// What stands for a first `ClientHello` and its `HelloRetryRequest`.
    transcript: Vec<u8>,
    reading: Option<Keys>,
    /// What it reads with after the client's `Finished`.
    next_reading: Option<Keys>,
    writing: Option<Keys>,
}

/// Takes a vector with a length of `width` bytes off the front of `bytes`.
fn take<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..width)?.iter().fold(0, |all, &it| all << 8 | usize::from(it));
    bytes.split_off(..length)
}

/// `parts` after their length in `width` bytes.
fn vector(width: usize, parts: &[&[u8]]) -> Vec<u8> {
    let length = parts.iter().map(|it| it.len()).sum::<usize>().to_be_bytes();
    [&length[length.len() - width..], &parts.concat()].concat()
}

fn message(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[kind][..], &vector(3, parts)].concat()
}

fn extension(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[0, kind][..], &vector(2, parts)].concat()
}

/// The value with this `tag` in a list of extensions or key shares.
fn find(mut list: &[u8], tag: [u8; 2]) -> Option<&[u8]> {
    loop {
        let (found, value) = (list.split_off(..2)?, take(&mut list, 2)?);
        if found == tag {
            return Some(value);
        }
    }
}

/// `HKDF-Expand-Label`, for up to one block.
fn expand<const N: usize>(secret: &Digest, label: &str, context: &[u8]) -> [u8; N] {
    let label = vector(1, &[b"tls13 ", label.as_bytes()]);
    let block =
        hmac(secret, &[&N.to_be_bytes()[6..], &label, &vector(1, &[context]), &[1]].concat());
    core::array::from_fn(|index| block[index])
}

/// What is needed of a `ClientHello`.
struct Offer<'a> {
    session: &'a [u8],
    group: [u8; 2],
    /// The client's key share for that group, if it has sent one.
    share: Option<&'a [u8]>,
    protocols: Option<&'a [u8]>,
}

impl<'a> Offer<'a> {
    fn parse(hello: &'a [u8]) -> Option<Self> {
        let rest = &mut hello.get(4 + 2 + 32..)?;
        let (session, suites, _) = (take(rest, 1)?, take(rest, 2)?, take(rest, 1)?);
        let extensions = take(rest, 2)?;
        let list = |kind, width| take(&mut find(extensions, [0, kind])?, width);
        let has = |list: &[u8], wanted| list.as_chunks().0.contains(&wanted).then_some(());
        has(suites, CHACHA20_POLY1305)?;
        has(list(SUPPORTED_VERSIONS, 1)?, VERSION)?;
        has(list(SIGNATURE_ALGORITHMS, 2)?, ECDSA_P256)?;
        let shares = list(KEY_SHARE, 2)?;
        let (groups, ours) = (list(SUPPORTED_GROUPS, 2)?, [X25519, P256].into_iter());
        let with_share = ours.clone().find(|&it| find(shares, it).is_some());
        let group = with_share.or(ours.clone().find(|&it| has(groups, it).is_some()))?;
        Some(Self { session, group, share: find(shares, group), protocols: list(ALPN, 2) })
    }

    /// Writes a `ServerHello` to `output`, and returns it.
    fn answer(&self, random: &Digest, share: &[u8], output: &mut Vec<u8>) -> Vec<u8> {
        let share = extension(KEY_SHARE, &[&self.group, share]);
        let extensions = vector(2, &[&extension(SUPPORTED_VERSIONS, &[&VERSION]), &share]);
        let session = vector(1, &[self.session]);
        let hello = message(2, &[&[3, 3], random, &session, &CHACHA20_POLY1305, &[0], &extensions]);
        output.extend([HANDSHAKE, 3, 3].into_iter().chain(vector(2, &[&hello])));
        hello
    }
}

impl Session {
    /// A server for a host with this `name`, if it has one, and this `address`.
    pub fn new(authority: &Authority, name: Option<&str>, address: IpAddr) -> Self {
        Self {
            authority: authority.clone(),
            certificate: authority.issue(name, address),
            partial: Vec::new(),
            hello: Vec::new(),
            transcript: Vec::new(),
            reading: None,
            next_reading: None,
            writing: None,
        }
    }

    /// Takes the client's `bytes`. What they hold goes to `plain`, and any answer to `output`.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        plain: &mut Vec<u8>,
        output: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let mut all = core::mem::take(&mut self.partial);
        all.extend_from_slice(bytes);
        let mut rest = &mut all[..];
        while let Some((kind, content)) = record::take(&mut rest) {
            match match &mut self.reading {
                Some(keys) if kind == APPLICATION_DATA => keys.open(content).ok_or(DAMAGED)?,
                _ => (kind, &*content),
            } {
                (HANDSHAKE, part) if self.writing.is_none() => {
                    self.hello.extend_from_slice(part);
                    if take(&mut self.hello.get(1..).unwrap_or_default(), 3).is_some() {
                        self.shake_hands(output)?;
                    }
                }
                (HANDSHAKE, _) => self.reading = Some(self.next_reading.take().ok_or(DAMAGED)?),
                (APPLICATION_DATA, data) => plain.extend_from_slice(data),
                // `change_cipher_spec`, `close_notify` and `user_canceled`.
                (20, _) | (ALERT, [_, 0 | 90]) => {}
                (ALERT, _) => return Err(DISTRUSTED),
                _ => return Err(DAMAGED),
            }
        }
        self.partial = rest.to_vec();
        Ok(())
    }

    fn shake_hands(&mut self, output: &mut Vec<u8>) -> Result<(), &'static str> {
        let client_hello = core::mem::take(&mut self.hello);
        let offer = Offer::parse(&client_hello).ok_or(TOO_NARROW)?;
        let chosen = match offer.protocols {
            None => Vec::new(),
            Some(mut list) => {
                let mut names = core::iter::from_fn(|| take(&mut list, 1));
                let name = names.find(|it| *it == b"http/1.1").ok_or(ONLY_HTTP_1)?;
                extension(ALPN, &[&vector(2, &[&vector(1, &[name])])])
            }
        };
        let Some(theirs) = offer.share else {
            let retry = offer.answer(&sha256(b"HelloRetryRequest"), &[], output);
            self.transcript = [message(254, &[&sha256(&client_hello)]), retry].concat();
            return Ok(());
        };
        // The server's key is 1. So its share is the group's generator, and the secret is the client's own share.
        let (share, secret) = match offer.group {
            X25519 => ([&[9][..], &[0; 31]].concat(), theirs),
            _ => (curve::generator(), theirs.get(1..33).ok_or(DAMAGED)?),
        };
        let hello = offer.answer(&sha256(&client_hello), &vector(2, &[&share]), output);
        let mut transcript =
            [&core::mem::take(&mut self.transcript)[..], &client_hello, &hello].concat();

        // The key schedule of section 7.1, with no pre-shared key.
        let next = |secret, input| hmac(&expand(&secret, "derived", &sha256(b"")), input);
        let handshake = next(hmac(&[0; 32], &[0; 32]), secret);
        let traffic = |secret, label, transcript: &[u8]| expand(secret, label, &sha256(transcript));
        let [theirs, own] =
            ["c hs traffic", "s hs traffic"].map(|it| traffic(&handshake, it, &transcript));

        let flight = transcript.len();
        transcript.extend(message(8, &[&vector(2, &[&chosen])]));
        let certificate = vector(3, &[&core::mem::take(&mut self.certificate)]);
        transcript.extend(message(11, &[&[0], &vector(3, &[&certificate, &[0, 0]])]));
        let signed =
            [&[b' '; 64][..], b"TLS 1.3, server CertificateVerify\0", &sha256(&transcript)];
        let signature = self.authority.sign(&signed.concat());
        transcript.extend(message(15, &[&ECDSA_P256, &vector(2, &[&signature])]));
        transcript
            .extend(message(20, &[&hmac(&expand(&own, "finished", b""), &sha256(&transcript))]));
        Keys::new(&own).seal(HANDSHAKE, &transcript[flight..], output);

        let master = next(handshake, &[0; 32]);
        self.reading = Some(Keys::new(&theirs));
        [self.next_reading, self.writing] = ["c ap traffic", "s ap traffic"]
            .map(|it| Some(Keys::new(&traffic(&master, it, &transcript))));
        Ok(())
    }

    pub fn send(&mut self, plain: &[u8], output: &mut Vec<u8>) {
        self.writing.iter_mut().for_each(|keys| keys.seal(APPLICATION_DATA, plain, output));
    }

    /// Sends `close_notify`.
    pub fn close(&mut self, output: &mut Vec<u8>) {
        self.writing.take().iter_mut().for_each(|keys| keys.seal(ALERT, &[1, 0], output));
    }
}
