//! Writes a composition's outline for Mermaid or Graphviz. Labels are escaped, so that they stay
//! text.

use dandelion_dsl::outline::{Edge, Kind, Node, Outline};

use crate::terminal::printable;

pub fn mermaid(Outline { nodes, edges }: &Outline) -> String {
    let mut lines = vec!["flowchart TD".to_owned()];
    lines.extend(nodes.iter().enumerate().map(|(index, node)| {
        let (open, close) = match node.kind {
            Kind::Input | Kind::Output => ("([", "])"),
            Kind::Constant => ("[/", "/]"),
            Kind::Call if is_io(node) => ("[[", "]]"),
            Kind::Call => ("[", "]"),
            Kind::Choice => ("{", "}"),
        };
        format!("    n{index}{open}\"{}\"{close}", label(node, for_mermaid, "<br>"))
    }));
    lines.extend(edges.iter().map(|Edge { from, to, label, after }| {
        let arrow = if *after { "-.->" } else { "-->" };
        match label.is_empty() {
            true => format!("    n{from} {arrow} n{to}"),
            false => format!("    n{from} {arrow}|\"{}\"| n{to}", for_mermaid(label)),
        }
    }));
    lines.join("\n")
}

pub fn dot(name: &str, Outline { nodes, edges }: &Outline) -> String {
    let mut lines = vec![
        format!("digraph \"{}\" {{", for_dot(name)),
        "    node [fontname=\"Helvetica\", shape=box]".into(),
        "    edge [fontname=\"Helvetica\", fontsize=10]".into(),
    ];
    lines.extend(nodes.iter().enumerate().map(|(index, node)| {
        let look = match node.kind {
            Kind::Input | Kind::Output => ", shape=ellipse",
            Kind::Constant => ", shape=plaintext",
            Kind::Call if is_io(node) => ", peripheries=2",
            Kind::Call => "",
            Kind::Choice => ", shape=diamond",
        };
        format!("    n{index} [label=\"{}\"{look}]", label(node, for_dot, "\\n"))
    }));
    lines.extend(edges.iter().map(|Edge { from, to, label, after }| {
        let look = if *after { ", style=dashed" } else { "" };
        format!("    n{from} -> n{to} [label=\"{}\"{look}]", for_dot(label))
    }));
    lines.join("\n") + "\n}"
}

fn is_io(node: &Node) -> bool {
    node.label.starts_with("system_")
}

/// Its name, and a line for each loop and branch around it and for each name that its code may call.
fn label(node: &Node, escape: fn(&str) -> String, line_break: &str) -> String {
    let name = match node.kind {
        Kind::Constant => format!("\"{}\"", node.label),
        _ => node.label.clone(),
    };
    let calls: Vec<_> = node.calls.iter().map(|callee| format!("calls {callee}")).collect();
    let lines = [&name].into_iter().chain(&node.within).chain(&calls);
    lines.map(|line| escape(line)).collect::<Vec<_>>().join(line_break)
}

fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// Mermaid finds HTML, Markdown and its own directives even between quotes, but not in `#code;`.
fn for_mermaid(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
        let is_plain = match character {
            '_' | '-' | ',' => escaped.ends_with(char::is_alphanumeric),
            ' ' => !escaped.ends_with("direction"),
            _ => character.is_alphanumeric(),
        };
        match is_plain {
            true => escaped.push(character),
            false => escaped += &format!("#{};", u32::from(character)),
        }
    }
    escaped
}

/// Graphviz reads HTML entities in any label.
fn for_dot(text: &str) -> String {
    one_line(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
