//! What the server's adapter for the reference implementation's interface needs beyond the public
//! API.

use dandelion_data::{Bytes, Code, Error};
use dandelion_dsl::graph::{Argument, Callee};
use dandelion_dsl::{HTTP_FUNCTION, Source};
use dandelion_executor::RunSpec;
use dandelion_registry as registry;
use dandelion_registry::{App, Body, Catalog, Change, Entry, SetOptions};
use dandelion_run::{Callable, Plan};

use crate::dispatcher::{Dispatcher, DispatcherExt};
use crate::target::Target;

/// What an inline composition is called in errors.
const INLINE: &str = "inline";

/// What a reply calls an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identifier<'a> {
    /// The label that the function which produced it has for it.
    Label(&'a str),
    /// The request's name for the input with this index.
    OfInput(usize),
}

/// Registers every composition that `text` defines, under its own name, all or none.
pub fn register(dispatcher: &Dispatcher, text: &str) -> Result<(), Error> {
    if text.trim().is_empty() {
        return Ok(());
    }
    let source = registry::parse_composition("composition", text.as_bytes())?;
    let Some(names) = source.names() else {
        let detail =
            "the text gives its composition no name; register it with `PUT /v1/compositions/NAME`";
        return Err(Error::new(Code::InvalidComposition, detail));
    };
    if names.contains(&"HTTP") {
        return Err(Error::new(
            Code::Conflict,
            "`HTTP` is the built-in function; choose another name",
        ));
    } else if names.is_empty() {
        return check("composition", &source, &dispatcher.executor().registry.catalog()).map(drop);
    }
    let (mut parts, text) = (App::default(), Bytes::from(source.text().to_owned()));
    names.into_iter().for_each(|name| parts.add_composition(name, text.clone()));
    dispatcher.executor().register(Change::Put(parts)).map(drop)
}

/// As [`Dispatcher::target`], but `HTTP` is the I/O function unless something else has that name.
pub fn target(dispatcher: &Dispatcher, name: &str) -> Result<Target, Error> {
    dispatcher
        .target(name)
        .or_else(|error| if name == "HTTP" { dispatcher.target(HTTP_FUNCTION) } else { Err(error) })
}

/// The one composition that `text` defines, to be run without being registered.
pub fn inline(dispatcher: &Dispatcher, text: &str) -> Result<Target, Error> {
    let source = registry::parse_composition(INLINE, text.as_bytes())?;
    let name = match source.names().as_deref() {
        None => INLINE,
        Some(&[name]) => name,
        Some(names) => {
            let detail =
                format!("the text defines {} compositions; give exactly one to run", names.len());
            return Err(Error::new(Code::InvalidComposition, detail));
        }
    };
    let catalog = dispatcher.executor().registry.catalog();
    let entry = Entry::of_composition(
        name,
        None,
        &source,
        Default::default(),
        Ok(check(name, &source, &catalog)?),
    );
    Ok(Target { spec: RunSpec::new(catalog, entry.into()), dispatcher: dispatcher.clone() })
}

fn check(name: &str, source: &Source, catalog: &Catalog) -> Result<Plan, Error> {
    let graph = source
        .check(catalog)
        .map_err(|diagnostics| registry::invalid_composition(name, &diagnostics))?;
    Ok(Plan::new(name, graph))
}

/// What a reply calls the output number `output` of `target`.
pub fn identifier(target: &Target, output: usize) -> Identifier<'_> {
    let mut provenance = Provenance { catalog: &target.spec.catalog, fuel: 1024 };
    provenance.output(&target.spec.entry, output, 0).unwrap_or(Identifier::Label(""))
}

/// How many blocks deep a set is followed, which takes stack.
const MAX_TRACED: usize = 256;

/// Follows a set back to where it was made. `None` for one without a name.
struct Provenance<'a> {
    catalog: &'a Catalog,
    /// Compositions that call each other could otherwise take exponential time.
    fuel: usize,
}

impl<'a> Provenance<'a> {
    fn output(&mut self, entry: &'a Entry, output: usize, depth: usize) -> Option<Identifier<'a>> {
        let name = &entry.outputs.get(output)?.name;
        match &entry.body {
            Body::Function(compute) => {
                Some(Identifier::Label(SetOptions::of(&compute.config).label(name)))
            }
            Body::Io(_) if entry.name == HTTP_FUNCTION => Some(Identifier::OfInput(0)),
            Body::Io(_) => Some(Identifier::Label(name)),
            Body::Composition(_) => self.result(entry.plan().ok()?, 0, output, depth + 1),
        }
    }

    fn result(
        &mut self,
        plan: &'a Plan,
        block: usize,
        result: usize,
        depth: usize,
    ) -> Option<Identifier<'a>> {
        let own = plan.graph.blocks.get(block).filter(|_| depth <= MAX_TRACED)?;
        let mut variable = *own.results.get(result)?;
        while variable >= own.parameters {
            self.fuel = self.fuel.checked_sub(1)?;
            let step = plan.writer(block, variable)?;
            let output = step.results.iter().position(|&result| result == Some(variable))?;
            let found = match step.callee {
                Callee::Named(callee) => {
                    self.output(self.catalog.get(&plan.graph.callees[callee])?, output, depth)?
                }
                Callee::Block(block) => self.result(plan, block, output, depth + 1)?,
                Callee::Identity => Identifier::OfInput(output),
                Callee::Latest => Identifier::OfInput(step.arguments.len() - 1),
                Callee::If { .. } | Callee::OrElse { .. } | Callee::Reduce(_) | Callee::Dynamic => {
                    return None;
                }
            };
            let Identifier::OfInput(input) = found else { return Some(found) };
            // A part of a set has no name.
            let &Argument::Whole(earlier) = step.arguments.get(input)? else { return None };
            variable = earlier;
        }
        Some(Identifier::OfInput(variable))
    }
}
