//! Registers a function that is described in the reference implementation's terms.

use std::collections::BTreeMap;
use std::time::Duration;

use dandelion_abi::layout::{MAX_MEMORY, MAX_SETS};
use dandelion_data::{Bytes, Set, is_name};
use dandelion_dispatcher::{Code, Dispatcher, Error, FunctionConfig};
use dandelion_registry::SetOptions;

const MIB: usize = 1 << 20;

/// A call's stack is a quarter of its `memory`, up to this.
const MAX_STACK: usize = 8 * MIB;

pub(super) struct Function {
    pub name: String,
    pub binary: Bytes,
    pub context_size: usize,
    /// Each input's name, and its items if they are static.
    pub inputs: Vec<(String, Option<Set>)>,
    pub outputs: Vec<String>,
    /// For each input, the fewest bytes that `anyEach` and `anyKeyed` give one call.
    pub min_set_bytes: Vec<usize>,
}

impl Function {
    pub fn register(self, dispatcher: &Dispatcher, timeout: Duration) -> Result<(), Error> {
        if self.name == "HTTP" {
            let detail = "`HTTP` is the name of the built-in I/O function; choose another";
            return Err(Error::new(Code::Conflict, detail));
        } else if self.inputs.len().max(self.outputs.len()) > MAX_SETS {
            let detail = format!(
                "it has over {MAX_SETS} input or output sets; put several items in one set"
            );
            return Err(Error::new(Code::InvalidFunction, detail));
        }
        let mut config = FunctionConfig::default();
        (config.memory, config.timeout) = (memory(self.context_size), timeout);
        let (inputs, fixed): (Vec<_>, Vec<_>) = self.inputs.into_iter().unzip();
        let (taken, mut settings) = ([&inputs[..], &self.outputs].concat(), SetOptions::default());
        config.inputs = ports("input", inputs, &taken, &mut settings.labels);
        config.outputs = ports("output", self.outputs, &taken, &mut settings.labels);
        let inputs = || config.inputs.iter().cloned();
        settings.fixed = inputs().zip(fixed).filter_map(|(port, set)| Some((port, set?))).collect();
        settings.least_bytes =
            inputs().zip(self.min_set_bytes).filter(|&(_, bytes)| bytes > 0).collect();
        *SetOptions::of_mut(&mut config) = settings;
        dispatcher.put_function(&self.name, self.binary, config).map(drop)
    }
}

/// The `memory` setting that leaves `context_size` bytes beside the stack.
fn memory(context_size: usize) -> usize {
    let context = context_size.clamp(MIB, MAX_MEMORY).next_multiple_of(MIB);
    (context + context.div_ceil(3).min(MAX_STACK)).next_multiple_of(MIB).min(MAX_MEMORY)
}

/// Valid names for `sets`. A set whose own name is invalid or repeated gets a new one that is not
/// `taken`, and keeps the original in `labels`.
fn ports(
    side: &str,
    sets: Vec<String>,
    taken: &[String],
    labels: &mut BTreeMap<String, String>,
) -> Vec<String> {
    let mut ports = Vec::new();
    for (index, set) in sets.into_iter().enumerate() {
        if is_name(&set) && !ports.contains(&set) {
            ports.push(set);
            continue;
        }
        let mut names = (1..).map(|attempt| format!("{side}{index}_{attempt}"));
        let mut port = format!("{side}{index}");
        while taken.contains(&port) {
            port = names.next().unwrap_or_default();
        }
        labels.insert(port.clone(), set);
        ports.push(port);
    }
    ports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stack_comes_on_top_of_the_context() {
        let sizes = [0, 1, MIB + 1, 3 * MIB, 24 * MIB, 100 * MIB, MAX_MEMORY - MIB, usize::MAX];
        assert_eq!(sizes.map(|size| memory(size) / MIB), [2, 2, 3, 4, 32, 108, 4096, 4096]);
    }
}
