//! Decompresses content and transfer codings (RFC 9110, 8.4.1), both in responses to the worker and
//! in requests to it.
//!
//! A compressed body is received in full before it is decoded, so a slow peer never holds a
//! decoder. The decoders' windows are not charged to any budget, so a semaphore bounds how many
//! exist. Decoding runs in chunks on the blocking pool, and the consumer charges the chunks to its
//! budget.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use blocking::unblock;
use brotli_decompressor::BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW;
use brotli_decompressor::Decompressor;
use dandelion_data::Bytes;
use dandelion_data::wording::tamed;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::causes::chain;

/// The most codings of one body.
const MAX_CODINGS: usize = 4;
/// How many bodies one [`Decoder`] works on at once.
const MAX_DECODERS: usize = 4;
const PIECE: usize = 256 << 10;
/// 8 MiB, the most that a sender may ask for (RFC 9659).
const ZSTD_WINDOW: u64 = 8 << 20;

type Source = Box<dyn BufRead + Send>;

/// The codings of a body, in the order in which they were applied.
#[derive(Clone, Debug, Default)]
pub struct Codings(Vec<Coding>);

#[derive(Clone, Copy, Debug)]
enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// Why a body cannot be decoded. Each message continues the phrase "the body".
#[derive(Debug, thiserror::Error)]
pub enum CodingError {
    /// No decoder has that name.
    #[error("has the coding `{0}`, which is none of gzip, deflate, br and zstd")]
    Unknown(String),
    /// There are too many codings, each of which would need its own window.
    #[error("has over {MAX_CODINGS} codings")]
    TooMany,
    /// The content, or a stage on the way to it, is over the limit.
    #[error("is too large once it is decompressed")]
    TooLarge,
    /// It is damaged, cut short or wrongly labelled.
    #[error("cannot be decompressed as its headers say ({0})")]
    Damaged(io::Error),
}

/// Decodes the bodies of one tenant.
#[derive(Clone)]
pub struct Decoder(Arc<Semaphore>);

/// The decoded content of a body, which is produced on demand.
pub struct Content(Option<Pipeline>);

/// The decoders of one body. It moves to the blocking thread with its permit, so the permit is held
/// for as long as the windows exist.
struct Pipeline {
    reader: Source,
    /// The codings that `reader` does not decode yet.
    codings: Vec<Coding>,
    limit: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

/// The comma-separated members of the headers called `name`, in lower case and without `identity`.
pub(crate) fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let values = headers.get_all(name).into_iter();
    let members = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let members = members.map(|it| String::from_utf8_lossy(it.trim_ascii()).to_ascii_lowercase());
    members.filter(|member| !member.is_empty() && member != "identity")
}

impl Codings {
    /// The content and transfer codings that `headers` name.
    pub fn of(headers: &HeaderMap) -> Result<Self, CodingError> {
        Self::after(members(headers, CONTENT_ENCODING), headers)
    }

    /// Only the codings of `Transfer-Encoding`.
    pub(crate) fn of_transfer(headers: &HeaderMap) -> Result<Self, CodingError> {
        Self::after([].into_iter(), headers)
    }

    fn after(
        content: impl Iterator<Item = String>,
        headers: &HeaderMap,
    ) -> Result<Self, CodingError> {
        let mut transfer: Vec<_> = members(headers, TRANSFER_ENCODING).collect();
        // hyper has already decoded `chunked`.
        transfer.pop_if(|last| last == "chunked");
        let codings = content.chain(transfer).map(|name| match &*name {
            "gzip" | "x-gzip" => Ok(Coding::Gzip),
            "deflate" => Ok(Coding::Deflate),
            "br" => Ok(Coding::Brotli),
            "zstd" => Ok(Coding::Zstd),
            _ => Err(CodingError::Unknown(tamed(&name))),
        });
        let codings: Vec<_> = codings.collect::<Result<_, _>>()?;
        if codings.len() > MAX_CODINGS { Err(CodingError::TooMany) } else { Ok(Self(codings)) }
    }

    /// Whether the body needs no decoding.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Default for Decoder {
    fn default() -> Self {
        Self(Semaphore::new(MAX_DECODERS).into())
    }
}

impl Decoder {
    /// Waits for a permit, and starts to decode `body` to at most `limit` bytes. An empty body has
    /// empty content.
    pub async fn open(&self, body: Bytes, Codings(codings): Codings, limit: usize) -> Content {
        if body.is_empty() {
            return Content(None);
        }
        // The semaphore is never closed.
        let permit = self.0.clone().acquire_owned().await.ok();
        Content(Some(Pipeline {
            reader: Box::new(Cursor::new(body)),
            codings,
            limit,
            _permit: permit,
        }))
    }
}

impl Content {
    /// The next chunk, or `None` at the end. After an error or a cancellation, the rest of the
    /// content is lost.
    pub async fn piece(&mut self) -> Result<Option<Bytes>, CodingError> {
        let Some(pipeline) = self.0.take() else { return Ok(None) };
        let (piece, pipeline) = unblock(move || pipeline.step()).await.map_err(|error| {
            // A later stage may have wrapped the error.
            let mut causes = chain(&error).filter_map(|cause| cause.downcast_ref::<io::Error>());
            let is_too_large = causes.any(|cause| cause.kind() == io::ErrorKind::FileTooLarge);
            drop(causes);
            if is_too_large { CodingError::TooLarge } else { CodingError::Damaged(error) }
        })?;
        self.0 = (piece.len() == PIECE).then_some(pipeline);
        Ok(Some(piece.into()))
    }
}

impl Pipeline {
    fn step(mut self) -> io::Result<(Vec<u8>, Self)> {
        while let Some(coding) = self.codings.pop() {
            // The limit applies to every stage. Otherwise a nested stream of empty blocks could
            // take hours to produce nothing.
            let stage = Checked { stage: coding.undo(self.reader)?, left: self.limit };
            self.reader = Box::new(BufReader::new(stage));
        }
        let mut piece = Vec::new();
        self.reader.by_ref().take(PIECE as u64).read_to_end(&mut piece)?;
        Ok((piece, self))
    }
}

impl Coding {
    fn undo(self, mut coded: Source) -> io::Result<Box<dyn Stage>> {
        // Some servers omit zlib's wrapper from `deflate` (RFC 9110, 8.4.1.2). The wrapper starts
        // with the compression method, 8.
        let is_wrapped = coded.fill_buf()?.first().is_some_and(|first| first & 0x0F == 8);
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(coded)),
            Self::Deflate if is_wrapped => Box::new(ZlibDecoder::new(coded)),
            Self::Deflate => Box::new(DeflateDecoder::new(coded)),
            Self::Brotli => {
                let mut decoder = Decompressor::new(coded, 8 << 10);
                // RFC 7932 stops at 16 MiB. With this extension, a few bytes could ask for 1 GiB.
                decoder.set_parameter(BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                Box::new(decoder)
            }
            Self::Zstd => {
                let mut frame = FrameDecoder::new();
                frame.set_max_window_size(ZSTD_WINDOW);
                Box::new(Zstd { coded, frame })
            }
        })
    }
}

/// Decodes every frame of a body. The library's own reader stops after the first, and ignores its
/// checksum.
struct Zstd {
    coded: Source,
    frame: FrameDecoder,
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { coded, frame } = self;
        while frame.can_collect() == 0 {
            if !frame.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                frame.decode_blocks(&mut *coded, one).map_err(io::Error::other)?;
                continue;
            }
            let stated = frame.get_checksum_from_data();
            if stated.is_some() && stated != frame.get_calculated_checksum() {
                return Err(io::Error::other("its checksum is wrong"));
            } else if coded.fill_buf()?.is_empty() {
                return Ok(0);
            }
            match frame.reset(&mut *coded) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => {
                    if io::copy(&mut coded.take(length.into()), &mut io::sink())? < length.into() {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                result => result.map_err(io::Error::other)?,
            }
        }
        frame.read(buffer)
    }
}

/// Decodes one coding.
trait Stage: Read + Send {
    fn source(&mut self) -> &mut Source;
}

macro_rules! stages {
    ($($decoder:ident),*) => {$(
        impl Stage for $decoder<Source> {
            fn source(&mut self) -> &mut Source {
                self.get_mut()
            }
        }
    )*};
}
stages!(MultiGzDecoder, ZlibDecoder, DeflateDecoder, Decompressor);

impl Stage for Zstd {
    fn source(&mut self) -> &mut Source {
        &mut self.coded
    }
}

/// A stage that fails after more than `left` bytes, or if it ends before its source does.
struct Checked {
    stage: Box<dyn Stage>,
    left: usize,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stage.read(buffer)?;
        // The source verifies its checksum only when it is read to its end.
        if count == 0 && !self.stage.source().fill_buf()?.is_empty() {
            return Err(io::Error::other("other bytes follow its end"));
        }
        self.left = self.left.checked_sub(count).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(count)
    }
}
