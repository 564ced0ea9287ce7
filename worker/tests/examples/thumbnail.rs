//! `thumbnail`.

use dandelion_test_support::has_program;

use crate::app::{App, assert_same, native_backends, native_rust};
use crate::harness::Run;

fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

fn adler32(bytes: &[u8]) -> u32 {
    let add = |(low, high), &byte| {
        ((low + u32::from(byte)) % 65521, (high + low + u32::from(byte)) % 65521)
    };
    let (low, high) = bytes.iter().fold((1, 0), add);
    high << 16 | low
}

/// A grey image, uncompressed.
fn png(width: u8, height: u8, shade: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    let shade = &shade;
    let row = |y| [0].into_iter().chain((0..width).map(move |x| shade(x, y)));
    let rows: Vec<_> = (0..height).flat_map(row).collect();
    let size = u16::try_from(rows.len()).unwrap();
    let sizes = [size, !size].map(u16::to_le_bytes).concat();
    let chunk = |parts: &[&[u8]]| {
        let body = parts.concat();
        let size = u32::try_from(body.len() - 4).unwrap();
        [&size.to_be_bytes()[..], &body, &crc32(&body).to_be_bytes()].concat()
    };
    [
        b"\x89PNG\r\n\x1a\n".to_vec(),
        chunk(&[b"IHDR", &[0, 0, 0, width, 0, 0, 0, height, 8, 0, 0, 0, 0]]),
        chunk(&[b"IDAT", &[0x78, 1, 1], &sizes, &rows, &adler32(&rows).to_be_bytes()]),
        chunk(&[b"IEND"]),
    ]
    .concat()
}

/// 64 by 32 pixels of shade 128: every block is two zero bits, which say that it has no coefficients.
fn jpeg() -> Vec<u8> {
    let codes = |class| [&[0xFF, 0xC4, 0, 20, class, 1][..], &[0; 16]].concat();
    let parts: [&[u8]; 8] = [
        &[0xFF, 0xD8, 0xFF, 0xDB, 0, 67, 0],
        &[1; 64],
        &[0xFF, 0xC0, 0, 11, 8, 0, 32, 0, 64, 1, 1, 0x11, 0],
        &codes(0),
        &codes(0x10),
        &[0xFF, 0xDA, 0, 8, 1, 1, 0, 0, 63, 0],
        &[0; 8],
        &[0xFF, 0xD9],
    ];
    parts.concat()
}

#[test]
fn images_shrink() {
    if !has_program("cargo") {
        return;
    }
    let app = App::example("thumbnail");
    let native = |image: &[u8]| native_rust("thumbnail").arg("16").feed(image);
    // An image that fits is only encoded again, so it gives the bytes to expect of a larger one.
    let shade = |x, y| 8 * x + y;
    let cases = [
        ("a.png", png(64, 32, |x, y| shade(x / 4, y / 4)), png(16, 8, shade)),
        ("b.jpg", jpeg(), png(16, 8, |_, _| 128)),
    ];
    let mut expected = Vec::new();
    for (name, large, small) in &cases {
        app.0.write(&format!("images/{name}"), large);
        let thumbnail = native(large).success().stdout;
        assert_eq!(thumbnail[12..24], small[12..24], "its header");
        assert_eq!(thumbnail, native(small).stdout, "{name}");
        expected.extend(thumbnail);
    }
    for backend in native_backends() {
        let thumbnails = app.run(backend, "images=@images size=16 --join bytes").success();
        assert_eq!(thumbnails.stdout, expected);
        assert_same(&app.run(backend, "images=words size=16"), &native(b"words"));
        app.run(backend, "images=@images size=0").failure(1, &["the input `size`"]);
    }
}
