//! Shrinks a PNG or JPEG image to fit a square, and gives a PNG.
//!
//! It also runs as a process: `thumbnail 128 < photo.jpg > small.png`.

use std::env;
use std::error::Error;
use std::io::{self, Cursor, Read, Write};
use std::num::NonZeroU32;
use std::process::ExitCode;

use image::{ImageFormat, ImageResult};

fn shrink(bytes: &[u8], size: NonZeroU32) -> ImageResult<Vec<u8>> {
    let (mut image, size) = (image::load_from_memory(bytes)?, size.get());
    if image.width().max(image.height()) > size {
        image = image.thumbnail(size, size);
    }
    let mut png = Cursor::new(Vec::new());
    image.write_to(&mut png, ImageFormat::Png)?;
    Ok(png.into_inner())
}

fn as_function() -> Result<(), Box<dyn Error>> {
    let png = shrink(dandelion::input("image").item()?.data(), dandelion::input("size").parse()?)?;
    dandelion::output("thumbnail").push(png);
    Ok(())
}

fn as_process() -> Result<(), Box<dyn Error>> {
    let size = env::args().nth(1).ok_or("usage: thumbnail SIZE < IMAGE > PNG")?.parse()?;
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(io::stdout().write_all(&shrink(&bytes, size)?)?)
}

fn main() -> ExitCode {
    let result = if dandelion::is_function() { as_function() } else { as_process() };
    if let Err(error) = result {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
