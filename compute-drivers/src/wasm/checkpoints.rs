//! Adds epoch checks to a module, so that it also checks its deadline when calls return.
//!
//! Wasmtime checks on entering a function or a loop. So thousands of frames could return one after
//! another, each through a long straight line, without a check. An empty loop after a call prevents that.

use wasmtime::wasmparser::{BinaryReaderError, FunctionBody, Operator, Parser, Payload};

const EMPTY_LOOP: [u8; 3] = [0x03, 0x40, 0x0B];

/// A stack of frames that each have no more than this many bytes left to run is soon unwound.
const SHORT: usize = 128;

/// The same module, with the same function numbers.
pub fn insert(module: &[u8]) -> Result<Vec<u8>, BinaryReaderError> {
    let (mut before, mut after, mut code) = (0, None, Vec::new());
    for setup in Parser::new(0).parse_all(module) {
        match setup? {
            Payload::Version { range, .. } => before = range.end,
            Payload::CodeSectionStart { count, range, .. } => {
                after = Some(range.end);
                push_number(&mut code, count as usize);
            }
            Payload::CodeSectionEntry(body) => {
                let body = rewritten(module, &body)?;
                push_number(&mut code, body.len());
                code.extend(body);
            }
            other if after.is_none() => {
                before = other.as_section().map_or(before, |(_, range)| range.end)
            }
            _ => {}
        }
    }
    let Some(rest) = after.and_then(|after| module.get(after..)) else { return Ok(module.into()) };
    // This includes the code section's id byte.
    let mut whole = module[..=before].to_vec();
    push_number(&mut whole, code.len());
    whole.extend(code.iter().chain(rest));
    Ok(whole)
}

fn rewritten(module: &[u8], body: &FunctionBody<'_>) -> Result<Vec<u8>, BinaryReaderError> {
    let (mut operators, mut left, mut bytes) =
        (body.get_operators_reader()?, body.range(), Vec::new());
    while !operators.eof() {
        let is_call = matches!(
            operators.read()?,
            Operator::Call { .. } | Operator::CallIndirect { .. } | Operator::CallRef { .. }
        );
        let next = operators.original_position();
        if is_call && left.end - next > SHORT {
            bytes.extend(module[left.start..next].iter().chain(&EMPTY_LOOP));
            left.start = next;
        }
    }
    bytes.extend(&module[left]);
    Ok(bytes)
}

/// Appends `number` in LEB128.
fn push_number(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number.to_le_bytes()[0] | 0x80);
        number >>= 7;
    }
    bytes.push(number.to_le_bytes()[0]);
}
