//! What can be called, and whether a call fits it.

use std::collections::HashMap;

use dandelion_data::wording::{abridged, counted, did_you_mean};

use crate::diagnostics::{Mistake, Report};
use crate::span::Span;

/// The built-in that calls the function whose name is its first argument. It is a form of the language, so it needs no
/// [`Signature`].
pub const CALL_FUNCTION: &str = "system_Call";

/// The functions and compositions that a composition may call.
pub trait Callees {
    /// What `name` takes and gives, if it exists. One check asks at most once for each callee.
    fn signature(&self, name: &str) -> Option<Signature>;

    /// Every name that exists. It is used only to suggest one after a mistake.
    fn names(&self) -> Vec<String>;
}

/// The sets that a function or a composition takes and gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The names of its inputs, in order.
    pub inputs: Vec<String>,
    /// The names of its outputs, in order.
    pub outputs: Vec<String>,
}

impl Signature {
    fn mismatch(&self, name: &str, problem: &str) -> Mistake {
        let (inputs, outputs) = (abridged(&self.inputs, ", "), abridged(&self.outputs, ", "));
        let help = format!("its signature is `{name}({inputs}) => ({outputs})`");
        Mistake::new(format!("`{name}` {problem}"), help)
    }
}

/// How an expression's results are used.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// The first is an argument, or a set to loop over.
    First,
    /// They go to these names, which may be none.
    Targets(&'a [Span]),
}

/// The callees that have been mentioned so far.
pub(super) struct Calls<'a> {
    text: &'a str,
    callees: &'a dyn Callees,
    /// An index into `called`, for the names that exist.
    known: HashMap<&'a str, Option<usize>>,
    called: Vec<(&'a str, Signature)>,
}

impl<'a> Calls<'a> {
    pub fn new(text: &'a str, callees: &'a dyn Callees) -> Self {
        Self { text, callees, known: HashMap::new(), called: Vec::new() }
    }

    /// The number of the callee `name`, if it exists.
    pub fn find(&mut self, name: &'a str) -> Option<usize> {
        *self.known.entry(name).or_insert_with(|| {
            self.called.push((name, self.callees.signature(name)?));
            Some(self.called.len() - 1)
        })
    }

    /// Checks the call that starts at `head`, and returns the number of its callee.
    pub fn check(
        &mut self,
        head: Span,
        arguments: usize,
        wanted: Wanted,
        report: &mut Report,
    ) -> Option<usize> {
        let (name, index) = (head.of(self.text), self.expect(head, report)?);
        let signature @ Signature { inputs, outputs } = &self.called[index].1;
        let mismatch = |problem: String| signature.mismatch(name, &problem);
        if arguments != inputs.len() {
            report.add(head, || {
                let takes = counted(inputs.len(), "argument");
                mismatch(format!("takes {takes}, but is given {arguments}"))
            });
        }
        match wanted {
            Wanted::First if outputs.is_empty() => {
                report.add(head, || mismatch("gives no result to use here".into()));
            }
            Wanted::Targets(targets) if targets.len() > outputs.len() => {
                report.add(targets[outputs.len()], || {
                    let gives = counted(outputs.len(), "result");
                    mismatch(format!("gives {gives}, but is asked for {}", targets.len()))
                });
            }
            Wanted::First | Wanted::Targets(_) => {}
        }
        Some(index)
    }

    /// Checks the function of a `reduce`, and returns its number.
    pub fn check_reducer(
        &mut self,
        head: Span,
        wanted: Wanted,
        report: &mut Report,
    ) -> Option<usize> {
        let name = head.of(self.text);
        if let Wanted::Targets(&[_, surplus, ..]) = wanted {
            let help = format!("it keeps the first result of `{name}`; assign one name");
            report.add(surplus, || Mistake::new("a `reduce` gives a single value", help));
        }
        if name == CALL_FUNCTION {
            let message = format!("`{name}` cannot be the function of a `reduce`");
            report.add(head, || Mistake::new(message, "call it in a composition of two inputs"));
            return None;
        }
        let index = self.expect(head, report)?;
        let signature = &self.called[index].1;
        if signature.inputs.len() != 2 || signature.outputs.is_empty() {
            let problem = "must take two arguments and give a result to be used in a `reduce`";
            report.add(head, || signature.mismatch(name, problem));
        }
        Some(index)
    }

    /// The number of the callee at `head`, which is reported if it does not exist.
    fn expect(&mut self, head: Span, report: &mut Report) -> Option<usize> {
        let name = head.of(self.text);
        let found = self.find(name);
        if found.is_none() {
            report.add(head, || unknown(self.callees, name));
        }
        found
    }

    /// The names of the callees, by number.
    pub fn into_names(self) -> Vec<String> {
        self.called.into_iter().map(|(name, _)| name.into()).collect()
    }
}

pub(crate) fn unknown(callees: &dyn Callees, name: &str) -> Mistake {
    let mut names = callees.names();
    names.sort_unstable();
    let known = names.iter().map(String::as_str).chain([CALL_FUNCTION]);
    let help = did_you_mean(name, known.filter(|&other| other != name)).unwrap_or_else(|| {
        let advice = "add it to the app, or register it first";
        if name == "reduce" {
            "a reduction is written `reduce f over xs`".into()
        } else if names.is_empty() {
            advice.into()
        } else {
            format!("{advice}; these exist: {}", abridged(&names, ", "))
        }
    });
    Mistake::new(format!("unknown function `{name}`"), help)
}
