//! Looks up what a composition calls, and binds each call's sets to the callee's inputs and outputs.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use dandelion_data::wording::{abridged, did_you_mean};

use super::HTTP_FUNCTION;
use super::tree::{Application, Composition, Header, Input, Program, Split};
use crate::check::{Callees, unknown};
use crate::diagnostics::{Mistake, Report};
use crate::graph::Join;
use crate::limits::{MAX_CAPTURES, MAX_LOOP_VARIABLES};
use crate::span::Span;

/// The declarations that come before one composition.
pub struct Declared<'a> {
    text: &'a str,
    /// What each is called in the registry.
    names: Vec<&'a str>,
    by_name: HashMap<&'a str, Declaration<'a>>,
}

struct Declaration<'a> {
    callee: usize,
    header: &'a Header,
    inputs: HashMap<&'a str, usize>,
    outputs: HashMap<&'a str, usize>,
}

/// An application, with every name looked up.
pub struct Call<'a> {
    pub at: Span,
    pub callee: usize,
    /// Whether it is left out unless something uses its results.
    pub is_lazy: bool,
    /// What is bound to each input of the callee.
    pub inputs: Vec<Option<&'a Input>>,
    /// The index of an output of the callee, and the set that it goes to.
    pub outputs: Vec<(usize, &'a str)>,
    /// The inputs after `by`, each with its join to those before.
    pub joins: Vec<(Option<Join>, usize)>,
}

impl<'a> Declared<'a> {
    pub fn check(
        text: &'a str,
        program: &'a Program,
        before: Option<&Composition>,
        callees: &dyn Callees,
        report: &mut Report,
    ) -> Self {
        let end = before.map_or(text.len(), |composition| composition.header.name.start);
        let (mut names, mut by_name) = (Vec::new(), HashMap::new());
        let mut signatures = HashMap::new();
        for header in program.declarations.iter().filter(|header| header.name.start < end) {
            let own = header.name.of(text);
            let (callee, signature) = signatures.entry(own).or_insert_with(|| {
                let mut meanings =
                    [own].into_iter().chain((own == "HTTP").then_some(HTTP_FUNCTION));
                let found = meanings.find_map(|name| Some((name, callees.signature(name)?)));
                names.push(found.as_ref().map_or(own, |&(name, _)| name));
                (names.len() - 1, found.map(|(_, signature)| signature))
            });
            let differs = |spans: &[Span], names: &[String]| {
                !spans.iter().map(|span| span.of(text)).eq(names)
            };
            match signature {
                None => report.add(header.name, || unknown(callees, own)),
                Some(real)
                    if differs(&header.inputs, &real.inputs)
                        || differs(&header.outputs, &real.outputs) =>
                {
                    report.add(header.name, || {
                        let (inputs, outputs) = (abridged(&real.inputs, ", "), abridged(&real.outputs, ", "));
                        let help = format!("declare it as it is registered: `function {own}({inputs}) => ({outputs});`");
                        Mistake::new(format!("`{own}` has other inputs or outputs"), help)
                    });
                }
                Some(_) => {}
            }
            let index = |spans: &[Span]| spans.iter().map(|span| span.of(text)).zip(0..).collect();
            let (inputs, outputs) = (index(&header.inputs), index(&header.outputs));
            by_name.insert(own, Declaration { callee: *callee, header, inputs, outputs });
        }
        Self { text, names, by_name }
    }

    pub fn into_names(self) -> Vec<String> {
        self.names.into_iter().map(String::from).collect()
    }

    pub fn resolve(&self, composition: &'a Composition, report: &mut Report) -> Vec<Call<'a>> {
        self.check_sets(composition, report);
        // An input that is not bound takes no room in the text, but does in the graph.
        let mut room = MAX_CAPTURES;
        let mut calls = Vec::new();
        for application in &composition.applications {
            let name = application.callee.of(self.text);
            let Some(declaration) = self.by_name.get(name) else {
                report.add(application.callee, || {
                    let help = did_you_mean(name, self.by_name.keys().copied());
                    let help = help.unwrap_or_else(|| {
                        format!("put `function {name}(…) => (…);` before the composition")
                    });
                    Mistake::new(format!("`{name}` is not declared"), help)
                });
                continue;
            };
            let Some(left) = room
                .checked_sub(declaration.header.inputs.len() + declaration.header.outputs.len())
            else {
                let message =
                    format!("the calls have more than {MAX_CAPTURES} inputs and outputs in all");
                report.add(application.callee, || Mistake::new(message, "split the composition"));
                break;
            };
            room = left;
            calls.push(self.bind(application, declaration, report));
        }
        calls
    }

    fn bind(
        &self,
        application: &'a Application,
        declaration: &Declaration<'a>,
        report: &mut Report,
    ) -> Call<'a> {
        let (text, header) = (self.text, declaration.header);
        if application.inputs.len() > header.inputs.len()
            || application.outputs.len() > header.outputs.len()
        {
            let message = format!(
                "the call binds more inputs or outputs than `{}` has",
                header.name.of(text)
            );
            report.add(application.callee, || Mistake::new(message, "bind each at most once"));
        }
        let mut find = |span: Span, what: &str, among: &HashMap<&str, usize>, all: &[Span]| {
            let found = among.get(span.of(text)).copied();
            if found.is_none() {
                report.add(span, || {
                    let all: Vec<_> = all.iter().map(|span| span.of(text)).collect();
                    let message =
                        format!("`{}` has no {what} `{}`", header.name.of(text), span.of(text));
                    Mistake::new(message, format!("its {what}s are: {}", abridged(&all, ", ")))
                });
            }
            found
        };
        let mut inputs = vec![None; header.inputs.len()];
        for input in &application.inputs {
            if let Some(index) = find(input.parameter, "input", &declaration.inputs, &header.inputs)
            {
                inputs[index] = Some(input);
            }
        }
        let outputs = application.outputs.iter().filter_map(|output| {
            Some((
                find(output.result, "output", &declaration.outputs, &header.outputs)?,
                output.set.of(text),
            ))
        });
        let outputs = outputs.collect();
        // One name alone joins nothing.
        let joined = application.joins.iter().filter(|_| application.joins.len() > 1);
        let joins: Vec<_> = joined
            .filter_map(|&(join, span)| {
                Some((join, span, find(span, "input", &declaration.inputs, &header.inputs)?))
            })
            .collect();

        let (mut seen, mut may_merge) = (HashSet::new(), None);
        for &(join, span, index) in &joins {
            let keyed = inputs[index].filter(|input| input.split == Split::Keyed);
            let before = std::mem::replace(&mut may_merge, keyed.map(|input| input.may_merge))
                .filter(|_| join.is_some());
            let (problem, help) = match may_merge {
                _ if !seen.insert(index) => {
                    ("is joined twice", "name each parameter once after `by`")
                }
                None => ("is not split by key", "bind it with `keyed` or `anyKeyed`"),
                Some(_) if before.is_some() && before != may_merge => (
                    "is split in another way than what it is joined to",
                    "use `keyed` for all of them, or `anyKeyed` for all",
                ),
                Some(_) => continue,
            };
            report.add(span, || Mistake::new(format!("`{}` {problem}", span.of(text)), help));
        }
        if inputs.iter().flatten().filter(|input| input.split != Split::All).count()
            > MAX_LOOP_VARIABLES
        {
            let message = format!("the call splits more than {MAX_LOOP_VARIABLES} sets");
            report.add(application.callee, || Mistake::new(message, "pass some with `all`"));
        }
        let (callee, joins) =
            (declaration.callee, joins.into_iter().map(|(join, _, index)| (join, index)).collect());
        Call {
            at: application.callee,
            callee,
            is_lazy: self.names[callee] == HTTP_FUNCTION,
            inputs,
            outputs,
            joins,
        }
    }

    /// Each set that is read must have a source, and only an output may have several.
    fn check_sets(&self, Composition { header, applications }: &Composition, report: &mut Report) {
        let text = self.text;
        let mut names = |spans: &[Span]| {
            let mut names = HashMap::new();
            for &span in spans {
                if let Some(first) = names.insert(span.of(text), span) {
                    let message = format!("`{}` is listed twice", span.of(text));
                    report.add(span, || {
                        Mistake::new(message, "remove one").related(first, "first listed here")
                    });
                }
            }
            names
        };
        let (inputs, outputs) = (names(&header.inputs), names(&header.outputs));

        let mut written = inputs.clone();
        for set in applications
            .iter()
            .flat_map(|application| &application.outputs)
            .map(|output| output.set)
        {
            let name = set.of(text);
            match written.entry(name) {
                Entry::Vacant(place) => _ = place.insert(set),
                Entry::Occupied(_) if outputs.contains_key(name) && !inputs.contains_key(name) => {}
                Entry::Occupied(first) => report.add(set, || {
                    let what = if inputs.contains_key(name) {
                        "an input, and cannot be written"
                    } else {
                        "written twice"
                    };
                    Mistake::new(format!("`{name}` is {what}"), "give this result another name")
                        .related(*first.get(), "it comes from here")
                }),
            }
        }
        for set in
            applications.iter().flat_map(|application| &application.inputs).map(|input| input.set)
        {
            let name = set.of(text);
            if !written.contains_key(name) && !outputs.contains_key(name) {
                report.add(set, || {
                    let help = did_you_mean(name, written.keys().copied());
                    let help = help.unwrap_or_else(|| {
                        "make it an input of the composition, or a result of a call".into()
                    });
                    Mistake::new(format!("nothing gives the set `{name}`"), help)
                });
            }
        }
    }
}
