//! Finds the head and the body of an HTTP/1 message in a stream (RFC 9112). The worker checks what they say.

use alloc::vec::Vec;

/// The longest head, which is the worker's limit too.
const MAX_HEAD: usize = 64 << 10;

/// The headers that describe one connection, and not the message.
pub const FRAMING: [&str; 5] =
    ["content-length", "connection", "keep-alive", "trailer", "transfer-encoding"];

/// A message's framing breaks the rule that this names.
pub struct Malformed(pub &'static str);

/// Moves bytes from `input` to `line`, up to a line feed. Returns whether that has come.
fn take_line(line: &mut Vec<u8>, input: &mut &[u8]) -> Result<bool, Malformed> {
    let end = input.iter().position(|&byte| byte == b'\n');
    line.extend(input.split_off(..end.map_or(input.len(), |end| end + 1)).unwrap_or_default());
    if line.len() > MAX_HEAD { Err(Malformed("its head is over 64KiB")) } else { Ok(end.is_some()) }
}

/// Moves bytes from `input` to `head`, up to an empty line. Returns whether that has come.
pub fn take_head(head: &mut Vec<u8>, input: &mut &[u8]) -> Result<bool, Malformed> {
    while take_line(head, input)? {
        if head.trim_ascii_start().is_empty() {
            head.clear();
        } else if head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n") {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A first line and headers, with lines that end in LF or CRLF.
#[derive(Clone, Copy)]
pub struct Head<'a>(pub &'a [u8]);

impl<'a> Head<'a> {
    fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii)
    }

    /// The first two words of the first line, and the rest of it.
    pub fn first_line(self) -> [&'a [u8]; 3] {
        let mut words = self.lines().next().unwrap_or_default().splitn(3, |&byte| byte == b' ');
        [(); 3].map(|()| words.next().unwrap_or_default())
    }

    /// The name and the value of each header. A line with no colon is all name, for the worker to refuse.
    pub fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.lines().skip(1).take_while(|line| !line.is_empty()).map(|line| {
            let mut parts = line.splitn(2, |&byte| byte == b':');
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default().trim_ascii())
        })
    }

    /// The value of the first header with this name.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.headers().find(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes())).map(|it| it.1)
    }

    /// Whether a header with this name lists `member`.
    pub fn lists(self, name: &str, member: &str) -> bool {
        let values = self.headers().filter(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()));
        values
            .flat_map(|(_, value)| value.split(|&byte| byte == b','))
            .any(|it| it.trim_ascii().eq_ignore_ascii_case(member.as_bytes()))
    }

    /// Writes its headers, but for those that `left_out` names.
    pub fn write_headers(self, left_out: &[&str], to: &mut Vec<u8>) {
        for (name, value) in self.headers() {
            if !left_out.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes())) {
                [name, b": ", value, b"\r\n"].iter().for_each(|it| to.extend_from_slice(it));
            }
        }
    }
}

/// What is still to come of a body.
pub enum Body {
    Bytes(usize),
    /// The line with the size of a chunk, as far as it has come.
    ChunkSize(Vec<u8>),
    /// The rest of a chunk, and of the line end after it.
    Chunk(usize),
    Trailer(Vec<u8>),
}

fn number(digits: &[u8], radix: u32) -> Option<usize> {
    usize::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}

impl Body {
    /// The body that follows `head`, if that says where it ends.
    pub fn after(head: Head<'_>) -> Result<Option<Self>, Malformed> {
        match (head.get("transfer-encoding"), head.get("content-length")) {
            (Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => {
                Ok(Some(Self::ChunkSize(Vec::new())))
            }
            (Some(_), _) => Err(Malformed("its Transfer-Encoding is not `chunked`")),
            (None, Some(length)) => number(length, 10)
                .map(|length| Some(Self::Bytes(length)))
                .ok_or(Malformed("its Content-Length is not a number")),
            (None, None) => Ok(None),
        }
    }

    /// Moves the content from `input` to `content`. Returns whether that was the last of it.
    pub fn take(&mut self, input: &mut &[u8], content: &mut Vec<u8>) -> Result<bool, Malformed> {
        let mut copy = |input: &mut &[u8], left: &mut usize| {
            let piece = input.split_off(..input.len().min(*left)).unwrap_or_default();
            content.extend_from_slice(piece);
            *left -= piece.len();
            *left == 0
        };
        loop {
            match self {
                Self::Bytes(left) => return Ok(copy(input, left)),
                Self::ChunkSize(line) => {
                    if !take_line(line, input)? {
                        return Ok(false);
                    }
                    let digits = line.split(|&byte| byte == b';').next().unwrap_or_default();
                    *self = match number(digits, 16) {
                        Some(0) => Self::Trailer(Vec::new()),
                        Some(size) => Self::Chunk(size),
                        None => return Err(Malformed("the size of a chunk is not a number")),
                    };
                }
                Self::Chunk(left) => {
                    if !copy(input, left) {
                        return Ok(false);
                    }
                    match input.split_off_first() {
                        None => return Ok(false),
                        Some(b'\r') => {}
                        Some(b'\n') => *self = Self::ChunkSize(Vec::new()),
                        Some(_) => return Err(Malformed("a chunk is longer than it says")),
                    }
                }
                Self::Trailer(line) => {
                    if !take_line(line, input)? {
                        return Ok(false);
                    } else if core::mem::take(line).trim_ascii().is_empty() {
                        return Ok(true);
                    }
                }
            }
        }
    }
}
