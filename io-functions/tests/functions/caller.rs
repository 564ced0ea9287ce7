//! Calls the functions by name.

use std::sync::Arc;
use std::time::Duration;

use dandelion_buffers::Buffers;
use dandelion_data::{Budget, Item, Set};
use dandelion_io_functions::{Environment, HttpOptions, IoError, IoFunction, standard};

/// Asserts that a call failed with this variant, and that the message holds each piece.
macro_rules! assert_fails {
    ($result:expr, $variant:ident $(, $piece:expr)*) => {
        match $result {
            Err(dandelion_io_functions::IoError::$variant(text)) => {
                $(assert!(text.contains(&*$piece), "{text}");)*
                text
            }
            other => panic!("{other:?}"),
        }
    };
}
pub(crate) use assert_fails;

/// For the time-out that a test means to hit.
pub const SHORT: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Caller {
    functions: Vec<Arc<dyn IoFunction>>,
    pub budget: Budget,
    pub disk: Budget,
    /// The idempotency key and the trace of its calls.
    pub run: Option<&'static str>,
}

#[derive(Debug)]
pub struct Reply {
    pub body: Vec<u8>,
    pub head: Vec<u8>,
}

impl Caller {
    /// One that may reach 127.0.0.1.
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut HttpOptions)) -> Self {
        let mut options = HttpOptions::default();
        options.allow = vec!["127.0.0.1".parse().unwrap()];
        change(&mut options);
        let (budget, disk) = (Budget::new(1 << 30), Budget::new(0));
        Self { functions: standard(options), budget, disk, run: None }
    }

    pub fn allowing(entry: &str) -> Self {
        Self::with(|options| options.allow = vec![entry.parse().unwrap()])
    }

    pub async fn call(&self, name: &str, items: Vec<Item>) -> Result<Vec<Set>, IoError> {
        self.call_with(name, vec![items.into()]).await
    }

    /// Inputs that are left out are the same as the last.
    pub async fn call_with(&self, name: &str, mut inputs: Vec<Set>) -> Result<Vec<Set>, IoError> {
        let function = self.functions.iter().find(|function| function.name() == name).unwrap();
        inputs.resize(function.inputs().len(), inputs.last().unwrap().clone());
        let buffers = Buffers::new(self.budget.clone(), self.disk.clone(), None);
        let mut call = Environment::new(buffers).call(inputs);
        (call.idempotency_key, call.traceparent) =
            (self.run.map(Into::into), self.run.map(Into::into));
        let outputs = function.call(call).await?;
        assert_eq!(outputs.len(), function.outputs().len());
        Ok(outputs)
    }

    pub async fn get(&self, text: impl AsRef<[u8]>) -> Result<Reply, IoError> {
        self.one("system_HTTPGet", text.as_ref()).await
    }

    pub async fn http(&self, text: impl AsRef<[u8]>) -> Result<Reply, IoError> {
        self.one("system_HTTP", text.as_ref()).await
    }

    /// The bodies of `count` requests for `url`, made in one call.
    pub async fn get_many(&self, url: &str, count: usize) -> Result<Set, IoError> {
        let requests = vec![Item::new(url.to_owned()); count];
        Ok(self.call("system_HTTPGet", requests).await?.remove(0))
    }

    async fn one(&self, name: &str, text: &[u8]) -> Result<Reply, IoError> {
        let outputs = self.call(name, vec![Item::new(text.to_vec())]).await?;
        let ([body], [head]) = (&*outputs[0], &*outputs[1]) else { panic!("{outputs:?}") };
        Ok(Reply { body: body.data().to_vec(), head: head.data().to_vec() })
    }
}
