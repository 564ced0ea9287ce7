//! The `path` of a route.

use std::str::FromStr;

use dandelion_data::wording::quoted;
use dandelion_data::{NAME_RULE, is_name};

use super::{BODY, PATH_PARAMETERS, REQUEST};

const MAX_LENGTH: usize = 1024;
const MAX_PARAMETERS: usize = 16;

/// A valid path, in which `{name}` matches within a segment, and a final `{*name}` the remainder.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// All that comes before `{*name}`.
    pub(super) prefix: String,
    /// The name of the remainder.
    pub rest: Option<String>,
    /// Of two patterns that match a path, the lesser in this is the more specific.
    pub(super) segments: Vec<Segment>,
    parameters: Vec<Parameter>,
}

#[derive(Clone, Debug)]
struct Parameter {
    name: String,
    /// The index of its segment.
    segment: usize,
    /// How many bytes of that come before it and after it.
    margins: (usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Literal,
    /// A parameter with text before or after it.
    Mixed,
    Parameter,
    Rest,
}

impl Pattern {
    /// The name and the text of each parameter, in a `path` that it matches.
    pub fn parameters<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let within = self.parameters.iter().map(move |Parameter { name, segment, margins }| {
            let text = path.split('/').nth(segment + 1).unwrap_or_default();
            (&**name, text.get(margins.0..text.len().saturating_sub(margins.1)).unwrap_or_default())
        });
        within.chain(self.rest.iter().map(move |name| (&**name, self.remainder(path))))
    }

    /// What `{*name}` stands for in a `path` that it matches.
    pub fn remainder<'a>(&self, path: &'a str) -> &'a str {
        let mut parts = path.splitn(self.segments.len() + 1, '/');
        parts.nth(self.segments.len()).filter(|_| self.rest.is_some()).unwrap_or_default()
    }

    /// Whether it matches only one path.
    pub fn is_literal(&self) -> bool {
        self.segments.iter().all(|segment| *segment == Segment::Literal)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(path) = text.strip_prefix('/') else {
            return Err(format!("{} is not a path; start it with `/`", quoted(text)));
        };
        if text.len() > MAX_LENGTH {
            return Err(format!("the path has over {MAX_LENGTH} bytes; shorten it"));
        } else if text.contains(['?', '#']) {
            return Err("a path has no query; declare an input for each query parameter".into());
        } else if text.contains(|c: char| c == '%' || c.is_control()) {
            return Err("a path has no escapes or control characters; write each character as it is, like `/café`".into());
        }
        let (mut segments, mut names, mut rest) = (Vec::new(), Vec::new(), None);
        let mut parameters = Vec::new();
        for segment in path.split('/') {
            if rest.is_some() {
                return Err("`{*name}` takes all the remainder; put it at the end".into());
            }
            let (kind, name) = parse_segment(segment)?;
            if let Some(name) = name {
                check_name(name, &names)?;
                names.push(name);
                if kind != Segment::Rest {
                    let before = segment.find('{').unwrap_or(0);
                    let margins = (before, segment.len() - before - name.len() - "{}".len());
                    parameters.push(Parameter {
                        name: name.into(),
                        segment: segments.len(),
                        margins,
                    });
                }
            }
            rest = name.filter(|_| kind == Segment::Rest);
            segments.push(kind);
        }
        let prefix = &text[..text.len() - rest.map_or(0, |name| name.len() + "{*}".len())];
        Ok(Self { prefix: prefix.into(), rest: rest.map(String::from), segments, parameters })
    }
}

fn parse_segment(segment: &str) -> Result<(Segment, Option<&str>), String> {
    let is_bracketed = segment.starts_with('<') && segment.ends_with('>');
    let Some((before, inner)) = segment.split_once('{') else {
        return match segment {
            "." | ".." => Err("no request has `.` or `..` in its path; remove that segment".into()),
            _ if segment.contains('}') => {
                Err("a `}` has no `{`; write a parameter like `{id}`".into())
            }
            // These are other frameworks' parameters, which would never match here.
            _ if segment.starts_with([':', '*']) || is_bracketed => Err(format!(
                "{} is not a parameter here; write `{{name}}`, or `{{*name}}` for the remainder",
                quoted(segment)
            )),
            _ => Ok((Segment::Literal, None)),
        };
    };
    let braces = ['{', '}'];
    let parts = inner.split_once('}').filter(|it| !before.contains('}') && !it.1.contains(braces));
    let (name, after) = parts.ok_or_else(|| {
        format!(
            "cannot read {}; a segment has at most one parameter, like `{{id}}`",
            quoted(segment)
        )
    })?;
    match (name.strip_prefix('*'), before.is_empty() && after.is_empty()) {
        (Some(name), true) => Ok((Segment::Rest, Some(name))),
        (Some(_), false) => {
            Err("`{*name}` must be a whole segment; put a `/` before it, and nothing after".into())
        }
        (None, true) => Ok((Segment::Parameter, Some(name))),
        (None, false) => Ok((Segment::Mixed, Some(name))),
    }
}

fn check_name(name: &str, earlier: &[&str]) -> Result<(), String> {
    if !is_name(name) {
        Err(format!("{} cannot name a parameter; {NAME_RULE}", quoted(name)))
    } else if [REQUEST, BODY, PATH_PARAMETERS].contains(&name) {
        Err(format!("the input `{name}` has a meaning of its own; rename the parameter"))
    } else if earlier.contains(&name) {
        Err(format!("two parameters are called `{name}`; rename one"))
    } else if earlier.len() == MAX_PARAMETERS {
        Err(format!("the path has over {MAX_PARAMETERS} parameters; end it with `{{*rest}}`"))
    } else {
        Ok(())
    }
}
