//! Inputs as `multipart/form-data`, with each large file read as it is sent.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use dandelion_data::Bytes;
use dandelion_server::wire::OBJECT_TYPE;
use hyper::body::{Body, Frame, SizeHint};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::sets::Input;

/// How much of a file is read at once.
pub const PIECE: u64 = 256 << 10;

pub struct Form {
    pub content_type: String,
    pieces: VecDeque<Piece>,
    left: u64,
}

enum Piece {
    Bytes(Bytes),
    /// Opened only when it is sent, since a folder may have more files than can be open at once.
    File {
        path: PathBuf,
        file: Option<File>,
        left: u64,
    },
}

impl Form {
    pub fn new(sets: Vec<(String, Vec<Input>)>) -> Self {
        // No file contains 128 random bits by chance.
        let boundary = format!("{:032x}", fastrand::u128(..));
        let mut pieces = VecDeque::new();
        let text = |text: String| Piece::Bytes(text.into());
        for (set, input) in sets.iter().flat_map(|(set, all)| all.iter().map(move |it| (set, it))) {
            let (name, data) = match input {
                Input::Item(item) => (item.name(), Piece::Bytes(item.data().clone())),
                Input::Object(id) => ("", text(id.to_string())),
                Input::File { path, name, size } => {
                    (&**name, Piece::File { path: path.clone(), file: None, left: *size })
                }
            };
            let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
            let kind = match input {
                Input::Object(_) => format!("Content-Type: {OBJECT_TYPE}\r\n"),
                _ => String::new(),
            };
            let head = format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"{set}\"; \
                 filename*=UTF-8''{name}\r\n{kind}\r\n"
            );
            pieces.extend([text(head), data, text("\r\n".into())]);
        }
        pieces.push_back(text(format!("--{boundary}--\r\n")));
        let left = pieces.iter().map(Piece::size).sum();
        Self { content_type: format!("multipart/form-data; boundary={boundary}"), pieces, left }
    }

    fn next(&mut self) -> io::Result<Option<Bytes>> {
        let bytes = match self.pieces.front_mut() {
            None => return Ok(None),
            Some(Piece::Bytes(bytes)) => std::mem::take(bytes),
            Some(Piece::File { path, file, left }) => read(path, file, left)
                .map_err(|error| io::Error::other(Unreadable(path.clone(), error.to_string())))?,
        };
        self.pieces.pop_front_if(|piece| piece.size() == 0);
        self.left -= bytes.len() as u64;
        Ok(Some(bytes))
    }
}

/// A file, and why it could not be sent.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {}", .0.display(), .1)]
pub struct Unreadable(pub PathBuf, pub String);

/// The next piece of a file. If the file has grown, only its original length is sent.
fn read(path: &Path, open: &mut Option<File>, left: &mut u64) -> io::Result<Bytes> {
    let file = open.take().map_or_else(|| File::open(path), Ok)?;
    let mut bytes = vec![0; PIECE.min(*left).try_into().map_err(io::Error::other)?];
    open.insert(file).read_exact(&mut bytes).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it became shorter while it was sent"),
        _ => error,
    })?;
    *left -= bytes.len() as u64;
    Ok(bytes.into())
}

impl Piece {
    fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File { left, .. } => *left,
        }
    }
}

impl Body for Form {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.next().transpose().map(|bytes| bytes.map(Frame::data)))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
