//! The XML documents that S3 answers with.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;

/// S3's documents have four levels.
const MAX_DEPTH: usize = 16;

/// Calls `visit` at the end of each element, with the names from the root down to it, and its text.
/// White space is kept as it is, since it may belong to a key. `None` if `document` is not XML.
pub(super) fn walk(document: &[u8], mut visit: impl FnMut(&[&str], String)) -> Option<()> {
    let mut reader = Reader::from_reader(document);
    reader.config_mut().expand_empty_elements = true;
    let (mut path, mut text) = (Vec::new(), String::new());
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if path.len() == MAX_DEPTH => return None,
            Event::Start(start) => {
                path.push(String::from_utf8(start.local_name().as_ref().into()).ok()?);
                text.clear();
            }
            Event::End(_) => {
                visit(&Vec::from_iter(path.iter().map(String::as_str)), std::mem::take(&mut text));
                path.pop();
            }
            Event::Text(more) => text += &more.decode().ok()?,
            Event::CData(more) => text += &more.decode().ok()?,
            Event::GeneralRef(name) => match name.resolve_char_ref().ok()? {
                Some(character) => text.push(character),
                None => text += resolve_xml_entity(&name.decode().ok()?)?,
            },
            Event::Eof => return path.is_empty().then_some(()),
            _ => {}
        }
    }
}

/// The text of the element at `wanted`.
pub(super) fn find(document: &[u8], wanted: [&str; 2]) -> Option<String> {
    let mut found = None;
    walk(document, |path, text| {
        if path == wanted {
            found = Some(text);
        }
    })?;
    found
}
