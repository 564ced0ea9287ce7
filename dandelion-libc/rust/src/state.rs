//! The tenant's JSON objects. Each function names the I/O function that `calls` must have for it.

use crate::services::line;
use crate::{Input, Item, Result, call};

/// The value of an object, if there is one. Calls `system_JSONGet`.
#[cfg(feature = "serde")]
pub fn get<T: serde::de::DeserializeOwned>(name: &str) -> Result<Option<T>> {
    call("system_JSONGet", line(name)?)?.json()
}

/// Writes an object. A value that is `null` in JSON removes it. Calls `system_JSONSet`.
#[cfg(feature = "serde")]
pub fn set(name: &str, value: &(impl serde::Serialize + ?Sized)) -> Result<()> {
    call("system_JSONSet", (line(name)?, Item::from_serde(value)?)).map(drop)
}

/// Removes an object, if there is one. Calls `system_JSONSet`.
pub fn delete(name: &str) -> Result<()> {
    call("system_JSONSet", (line(name)?, "null")).map(drop)
}

/// Adds to a field such as `stock.left`, or with `""` to the object itself. Calls `system_JSONIncrement`.
pub fn increment(name: &str, field: &str, by: i64) -> Result<i64> {
    call("system_JSONIncrement", (name, field, by.to_string()))?.parse()
}

/// The names that begin with `prefix`, in order. Calls `system_JSONList`.
pub fn names(prefix: &str) -> Result<Vec<String>> {
    call("system_JSONList", prefix)?.output(0).iter().map(|it| it.text().map(Into::into)).collect()
}

/// Has the function `step` change objects atomically, and gives its result. Calls `system_Transact`.
pub fn transact(step: &str, names: &[&str], arguments: impl Input) -> Result<Vec<Item>> {
    let names: Vec<_> = names.iter().map(|name| line(name)).collect::<Result<_>>()?;
    Ok(call("system_Transact", (step, names, arguments))?.into_items())
}
