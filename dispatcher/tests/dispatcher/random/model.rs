//! What a composition means, by the language's description and nothing else.

use std::collections::{BTreeMap, HashMap};

use dandelion_dispatcher::{Code, Item, Set};

use super::syntax::{Axis, Composition, Value};
use super::{FUNCTIONS, toss};

/// An item.
#[derive(Clone)]
pub struct ModelItem {
    pub name: String,
    pub key: Option<u32>,
    pub data: Vec<u8>,
}

type ModelSet = Vec<ModelItem>;
type Scope = HashMap<String, ModelSet>;

pub struct Model<'a> {
    compositions: &'a [Composition],
    fuel: usize,
    /// It goes on after a failure, so as to find each that a run could meet first.
    pub failures: Vec<Code>,
    /// The input of each call of `note`.
    pub notes: Vec<Set>,
    /// That of each call that a caught failure may have come before.
    pub doubtful_notes: Vec<Set>,
    pub catches: usize,
}

pub fn to_set(items: &[ModelItem]) -> Set {
    let to_item = |ModelItem { name, key, data }: &ModelItem| {
        key.iter().fold(Item::new(data.clone()).with_name(name), |item, &key| item.with_key(key))
    };
    items.iter().map(to_item).collect()
}

fn plain(data: impl Into<Vec<u8>>) -> ModelSet {
    vec![ModelItem { name: String::new(), key: None, data: data.into() }]
}

impl<'a> Model<'a> {
    pub fn new(compositions: &'a [Composition]) -> Self {
        let (failures, notes, doubtful_notes) = Default::default();
        Self { compositions, fuel: 5000, failures, notes, doubtful_notes, catches: 0 }
    }

    /// `None` if it is too much work for a test.
    pub fn call(&mut self, name: &str, mut arguments: Vec<ModelSet>) -> Option<Vec<ModelSet>> {
        if name == "note" {
            self.notes.push(to_set(&arguments[0]));
            return Some(vec![arguments.remove(0), plain("new")]);
        } else if name == "coin" {
            return Some(vec![plain(toss(arguments[0].len()))]);
        }
        let Some(composition) = self.compositions.iter().find(|found| found.name == name) else {
            return Some(self.mix(name, &arguments));
        };
        let mut scope: Scope = composition.inputs.iter().cloned().zip(arguments).collect();
        for statement in &composition.statements {
            let results = self.evaluate(&statement.value, &scope)?;
            scope.extend(statement.results.iter().cloned().zip(results));
        }
        if composition.items.iter().any(|name| scope[name].len() != 1) {
            self.failures.push(Code::InvalidComposition);
        }
        Some(composition.outputs.iter().map(|name| scope[name].clone()).collect())
    }

    fn evaluate(&mut self, value: &Value, scope: &Scope) -> Option<Vec<ModelSet>> {
        let results = match value {
            Value::Variable(name) => vec![scope[name].clone()],
            Value::Number(number) => vec![plain(number.to_string())],
            Value::Text(byte) => vec![plain([*byte])],
            Value::Call(name, arguments) | Value::Dynamic(name, arguments) => {
                let arguments = arguments.iter().map(|argument| self.first(argument, scope));
                let arguments = arguments.collect::<Option<_>>()?;
                self.call(name, arguments)?
            }
            Value::Loop(axes, body) => self.repeat(axes, body, scope)?,
            Value::If(parts) => {
                let holds = match &self.first(&parts[0], scope)?[..] {
                    [] => Some(false),
                    [one] => match one.data.trim_ascii() {
                        b"1" | b"true" => Some(true),
                        b"0" | b"false" | b"" => Some(false),
                        _ => None,
                    },
                    _ => None,
                };
                self.failures.extend(holds.is_none().then_some(Code::InvalidComposition));
                self.evaluate(&parts[if holds == Some(true) { 1 } else { 2 }], scope)?
            }
            Value::OrElse(parts) => {
                let (failures, notes) = (self.failures.len(), self.notes.len());
                let results = self.evaluate(&parts[0], scope)?;
                if self.failures.len() == failures {
                    results
                } else {
                    self.failures.truncate(failures);
                    self.doubtful_notes.extend(self.notes.drain(notes..));
                    self.catches += 1;
                    self.evaluate(&parts[1], scope)?
                }
            }
            Value::Reduce(name, set) => {
                let items = self.first(set, scope)?;
                vec![self.reduce(name, &items)?]
            }
        };
        self.fuel = self.fuel.checked_sub(1 + results.iter().map(Vec::len).sum::<usize>())?;
        Some(results)
    }

    /// The left part is the largest power of two that leaves a right one.
    fn reduce(&mut self, name: &str, items: &[ModelItem]) -> Option<ModelSet> {
        if items.len() < 2 {
            return Some(items.into());
        }
        let (left, right) = items.split_at(items.len().next_power_of_two() / 2);
        let halves = vec![self.reduce(name, left)?, self.reduce(name, right)?];
        Some(self.call(name, halves)?.remove(0))
    }

    fn first(&mut self, value: &Value, scope: &Scope) -> Option<ModelSet> {
        Some(self.evaluate(value, scope)?.remove(0))
    }

    fn repeat(&mut self, axes: &[Axis], body: &Value, scope: &Scope) -> Option<Vec<ModelSet>> {
        let mut iterations = vec![Vec::new()];
        for axis in axes {
            let sets = axis.sides.iter().map(|(_, set)| self.first(set, scope));
            let rows = rows(axis, sets.collect::<Option<_>>()?);
            self.fuel = self.fuel.checked_sub(iterations.len() * rows.len())?;
            let extended = iterations
                .iter()
                .flat_map(|iteration| rows.iter().map(move |row| [&iteration[..], row].concat()));
            iterations = extended.collect();
        }
        let mut results = vec![Vec::new(); self.width(body)];
        for iteration in iterations {
            let origin = iteration.iter().flatten().next().unwrap().clone();
            let names = axes.iter().flat_map(|axis| &axis.sides).map(|(name, _)| name.clone());
            let scope = scope.clone().into_iter().chain(names.zip(iteration)).collect();
            for (all, items) in results.iter_mut().zip(self.evaluate(body, &scope)?) {
                for mut item in items {
                    if item.name.is_empty() {
                        (item.name, item.key) = (origin.name.clone(), item.key.or(origin.key));
                    }
                    all.push(item);
                }
            }
        }
        Some(results)
    }

    /// How many results a value has.
    fn width(&self, value: &Value) -> usize {
        match value {
            Value::Call(name, _) if name == "note" => 2,
            Value::If(parts) => self.width(&parts[1]).min(self.width(&parts[2])),
            Value::OrElse(parts) => self.width(&parts[0]).min(self.width(&parts[1])),
            Value::Call(name, _) | Value::Dynamic(name, _) => {
                match self.compositions.iter().find(|found| found.name == *name) {
                    Some(composition) => composition.outputs.len(),
                    None => outputs(name),
                }
            }
            Value::Loop(_, body) => self.width(body),
            _ => 1,
        }
    }

    /// `functions/mix.c`.
    fn mix(&mut self, name: &str, inputs: &[ModelSet]) -> Vec<ModelSet> {
        let mut state = 1_u32;
        let mut stir = |value: usize| {
            state =
                (state ^ u32::try_from(value).unwrap()).wrapping_mul(16_777_619).wrapping_add(1);
            state >> 16
        };
        for items in inputs {
            stir(items.len());
            for item in items {
                stir(item.key.unwrap_or(0) as usize);
                for bytes in [item.name.as_bytes(), &item.data] {
                    stir(bytes.len());
                    bytes.iter().for_each(|&byte| _ = stir(byte.into()));
                }
            }
        }
        if name == "picky" && stir(0).is_multiple_of(8) {
            self.failures.push(Code::FunctionExit);
        }
        let output = |_| {
            let count = if name.starts_with("one") { 1 } else { stir(0) % 4 };
            let item = |_| ModelItem {
                data: stir(0).to_le_bytes().into(),
                name: "abc"[..stir(0) as usize % 3].into(),
                key: Some(stir(0) % 3),
            };
            (0..count).map(item).collect()
        };
        (0..outputs(name)).map(output).collect()
    }
}

fn outputs(function: &str) -> usize {
    FUNCTIONS.iter().find(|found| found.0 == function).unwrap().2
}

/// For each position of an axis, the value of each of its variables.
fn rows(axis: &Axis, sets: Vec<ModelSet>) -> Vec<Vec<ModelSet>> {
    let Some(by) = axis.by else {
        return sets[0].iter().map(|item| vec![vec![item.clone()]]).collect();
    };
    let mut table: BTreeMap<(u32, String), Vec<ModelSet>> = BTreeMap::new();
    for (side, set) in sets.into_iter().enumerate() {
        let mut groups: BTreeMap<_, ModelSet> = BTreeMap::new();
        for item in set {
            let label = if by == "key" {
                (item.key.unwrap_or(0), String::new())
            } else {
                (0, item.name.clone())
            };
            groups.entry(label).or_default().push(item);
        }
        if matches!(axis.join, "inner" | "right") {
            table.retain(|label, _| groups.contains_key(label));
        }
        if side == 0 || matches!(axis.join, "right" | "full") {
            for label in groups.keys() {
                table.entry(label.clone()).or_insert(vec![Vec::new(); side]);
            }
        }
        table
            .iter_mut()
            .for_each(|(label, row)| row.push(groups.remove(label).unwrap_or_default()));
    }
    table.into_values().collect()
}
