//! Makes up compositions and their inputs.

use fastrand::Rng;

use super::model::ModelItem;
use super::syntax::{Axis, Composition, Statement, Value};
use super::{FUNCTIONS, JOINS};

pub struct Generator {
    pub rng: Rng,
    /// What can be called, with its numbers of inputs and outputs.
    callees: Vec<(String, usize, usize)>,
    /// The variables that can be read.
    scope: Vec<String>,
    names: usize,
    /// Whether to risk failures. Most seeds do so only before an `or else`, since a failure hides all else.
    is_reckless: bool,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let is_reckless = seed.is_multiple_of(3);
        let callees =
            FUNCTIONS.into_iter().chain([("note", 1, 2)]).map(|(name, i, o)| (name.into(), i, o));
        let (rng, callees) = (Rng::with_seed(seed), callees.collect());
        Self { rng, callees, scope: Vec::new(), names: 0, is_reckless }
    }

    pub fn set(&mut self) -> Vec<ModelItem> {
        let rng = &mut self.rng;
        (0..rng.usize(0..5))
            .map(|_| ModelItem {
                name: rng.choice(["", "", "a", "ab", "B"]).unwrap().into(),
                key: rng.choice([None, Some(0), Some(1), Some(2), Some(u32::MAX)]).unwrap(),
                data: (0..rng.usize(0..3)).map(|_| rng.u8(..)).collect(),
            })
            .collect()
    }

    /// A composition that later ones may call.
    pub fn composition(&mut self, name: &str) -> Composition {
        let inputs: Vec<_> = (0..self.rng.usize(1..4)).map(|_| self.fresh()).collect();
        self.scope.clone_from(&inputs);
        let (mut statements, mut items) = (Vec::new(), Vec::new());
        if name != "main" && self.risks(8) {
            items.push(inputs[0].clone());
        }
        for _ in 0..self.rng.usize(0..6) {
            if self.rng.u8(..4) == 0 {
                self.chain(&mut statements, &mut items);
                continue;
            } else if self.rng.u8(..4) == 0 {
                self.pipeline(&mut statements, &mut items);
                continue;
            }
            let (value, count) = self.value(3);
            let least = usize::from(!matches!(value, Value::Call(..)));
            let results =
                (0..self.rng.usize(least..=count))
                    .map(|index| {
                        if index < least || self.rng.u8(..5) > 0 {
                            self.fresh()
                        } else {
                            "_".into()
                        }
                    })
                    .collect();
            let statement = self.statement(results, value, &mut items);
            self.scope.extend(statement.results.iter().filter(|&name| name != "_").cloned());
            statements.push(statement);
        }
        let mut outputs = self.scope.clone();
        let last = outputs.pop();
        outputs.retain(|_| self.rng.bool());
        outputs.extend(last);
        if self.rng.u8(..3) == 0 {
            // All from one value, which makes that a tail call if it opens a frame.
            let (value, count) = self.value(3);
            let results: Vec<_> = (0..count).map(|_| self.fresh()).collect();
            outputs = results[self.rng.usize(..count)..].into();
            statements.push(self.statement(results, value, &mut items));
        }
        self.rng.shuffle(&mut outputs);
        self.callees.push((name.into(), inputs.len(), outputs.len()));
        Composition { name: name.into(), inputs, outputs, items, statements }
    }

    /// Calls that each read the one before, and whose results little else does.
    fn chain(&mut self, statements: &mut Vec<Statement>, items: &mut Vec<String>) {
        let mut previous = vec![self.variable()];
        for _ in 0..self.rng.usize(2..20) {
            let (name, inputs, outputs) = self.callee();
            let mut arguments = vec![self.rng.choice(&previous).unwrap().clone()];
            while arguments.len() < inputs {
                let own = self.rng.choice(&previous).unwrap().clone();
                arguments.push(if self.rng.bool() { own } else { self.variable() });
            }
            self.rng.shuffle(&mut arguments);
            previous = (0..self.rng.usize(1..=outputs)).map(|_| self.fresh()).collect();
            let value = Value::Call(name, arguments.into_iter().map(Value::Variable).collect());
            statements.push(self.statement(previous.clone(), value, items));
            if self.rng.u8(..10) == 0 {
                self.scope.push(previous[0].clone());
            }
        }
        self.scope.extend(previous.pop().filter(|name| !self.scope.contains(name)));
    }

    /// Loops that each go through a result of the one before, which little else reads.
    fn pipeline(&mut self, statements: &mut Vec<Statement>, items: &mut Vec<String>) {
        let mut previous = vec![self.variable()];
        for left in (0..self.rng.usize(2..6)).rev() {
            let set = Value::Variable(self.rng.choice(&previous).unwrap().clone());
            let (value, count) = if left == 0 && self.rng.bool() {
                self.reduce(set)
            } else {
                let axis = Axis { sides: vec![(self.fresh(), set)], by: None, join: "" };
                self.repeat(vec![axis], 1)
            };
            let results: Vec<_> = (0..count).map(|_| self.fresh()).collect();
            statements.push(self.statement(results.clone(), value, items));
            if left == 0 || self.rng.u8(..5) == 0 {
                self.scope.push(results[0].clone());
            }
            previous.retain(|_| self.rng.u8(..5) == 0);
            previous.extend(results);
        }
    }

    fn statement(
        &mut self,
        results: Vec<String>,
        value: Value,
        items: &mut Vec<String>,
    ) -> Statement {
        let is_one = matches!(&value, Value::Call(name, _) if name.starts_with("one"));
        for name in results.iter().filter(|&name| name != "_") {
            if is_one && self.rng.bool() || self.risks(20) {
                items.push(name.clone());
            }
        }
        Statement { results, value, after: (self.rng.u8(..6) == 0).then(|| self.variable()) }
    }

    /// A value, and how many results it has.
    fn value(&mut self, depth: u8) -> (Value, usize) {
        match self.rng.u8(..if depth == 0 { 8 } else { 32 }) {
            0 if self.rng.bool() => (Value::Number(self.rng.u8(..)), 1),
            0 => (Value::Text(self.rng.u8(..)), 1),
            1..8 => (Value::Variable(self.variable()), 1),
            8..17 => {
                let (name, inputs, outputs) = self.callee();
                let arguments = (0..inputs).map(|_| self.value(depth - 1).0).collect();
                let is_dynamic = name != "note" && self.rng.u8(..5) == 0;
                let form = if is_dynamic { Value::Dynamic } else { Value::Call };
                (form(name, arguments), outputs)
            }
            17..20 => {
                let condition = self.condition(depth - 1);
                let [(then, a), (otherwise, b)] = [(); 2].map(|()| self.value(depth - 1));
                (Value::If([condition, then, otherwise].into()), a.min(b))
            }
            20..23 => {
                let was_reckless = std::mem::replace(&mut self.is_reckless, true);
                let mut tried = std::iter::repeat_with(|| self.value(depth.max(2) - 1));
                let (first, a) = tried.find(|(value, _)| !value.is_plain()).unwrap();
                self.is_reckless = was_reckless;
                let (fallback, b) = self.value(depth - 1);
                (Value::OrElse([first, fallback].into()), a.min(b))
            }
            23..25 => {
                let set = self.value(depth - 1).0;
                self.reduce(set)
            }
            _ => {
                let count = self.rng.choice([1, 1, 2]).unwrap();
                let axes = (0..count).map(|_| self.axis(depth / 2)).collect();
                self.repeat(axes, depth - 1)
            }
        }
    }

    fn repeat(&mut self, axes: Vec<Axis>, depth: u8) -> (Value, usize) {
        let outer = self.scope.len();
        let sides = axes.iter().flat_map(|axis| &axis.sides);
        self.scope.extend(sides.map(|(name, _)| name.clone()));
        let (body, results) = self.value(depth);
        self.scope.truncate(outer);
        (Value::Loop(axes, Box::new(body)), results)
    }

    fn reduce(&mut self, set: Value) -> (Value, usize) {
        let (name, ..) = std::iter::repeat_with(|| self.callee()).find(|it| it.1 == 2).unwrap();
        (Value::Reduce(name, Box::new(set)), 1)
    }

    fn condition(&mut self, depth: u8) -> Value {
        if self.risks(4) {
            self.value(depth).0
        } else if self.rng.bool() {
            Value::Call("coin".into(), vec![self.value(depth).0])
        } else {
            Value::Text(self.rng.choice(*b"110 ").unwrap())
        }
    }

    fn callee(&mut self) -> (String, usize, usize) {
        loop {
            let callee = self.rng.choice(&self.callees).unwrap();
            if self.is_reckless || callee.0 != "picky" {
                return callee.clone();
            }
        }
    }

    fn axis(&mut self, depth: u8) -> Axis {
        let by = self.rng.choice([None, None, Some("key"), Some("name")]).unwrap();
        let count = by.map_or(1, |_| self.rng.usize(1..4));
        let join = if count > 1 { self.rng.choice(JOINS).unwrap() } else { "" };
        Axis { sides: (0..count).map(|_| (self.fresh(), self.value(depth).0)).collect(), by, join }
    }

    /// Most often a recent one, so that loop bodies use their variables.
    fn variable(&mut self) -> String {
        let count = self.scope.len();
        let first = if self.rng.bool() { count.saturating_sub(3) } else { 0 };
        self.scope[self.rng.usize(first..count)].clone()
    }

    fn fresh(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn risks(&mut self, one_in: u8) -> bool {
        self.is_reckless && self.rng.u8(..one_in) == 0
    }
}
