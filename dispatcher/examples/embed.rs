//! Embeds a dispatcher: an untrusted C function and a trusted Rust one, joined by a composition.
//!
//! Run it with `cargo run -p dandelion-dispatcher --example embed`.

use std::error::Error;
use std::sync::Arc;

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::{Dispatcher, FunctionConfig, Item};

/// Untrusted, and in fresh memory for every call.
const SHOUT: &str = r"
#include <dandelion.h>

int dandelion_main(void) {
    dandelion_item item = dandelion_input_item(0);
    char *text = item.data;
    for (size_t i = 0; i < item.size; i++) {
        if (text[i] >= 'a' && text[i] <= 'z') text[i] -= 'a' - 'A';
    }
    dandelion_output(0, item);
    return 0;
}";

const COMPOSITION: &str = "
input set countries
output set capitals

capitals = for each country in countries : shout(lookUp(country))
";

/// Trusted, and free to wait for a database.
struct LookUp;

impl IoFunction for LookUp {
    fn name(&self) -> &str {
        "lookUp"
    }

    fn inputs(&self) -> &[&str] {
        &["countries"]
    }

    fn outputs(&self) -> &[&str] {
        &["capitals"]
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        let capital = |country: &Item| match &country.data()[..] {
            b"ch" => Ok(Item::new("Bern")),
            b"ke" => Ok(Item::new("Nairobi")),
            _ => Err(IoError::Invalid("only `ch` and `ke` are known".into())),
        };
        Box::pin(
            async move { Ok(vec![call.inputs[0].iter().map(capital).collect::<Result<_, _>>()?]) },
        )
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let dispatcher = Dispatcher::builder().io_functions([Arc::new(LookUp) as _]).build()?;
    let binary = dandelion_libc::Compiler::new()?.build(SHOUT, &[])?;
    dispatcher.put_function("shout", binary, FunctionConfig::default())?;
    dispatcher.put_composition("capitals", COMPOSITION)?;

    let countries = ["ch", "ke"].map(|code| Item::new(code).with_name(code));
    let outcome =
        dispatcher.invoke("capitals", [("countries", countries.into_iter().collect())]).await?;
    for item in outcome.output("capitals").into_iter().flatten() {
        println!("{}: {}", item.name(), String::from_utf8_lossy(item.data()));
    }
    println!("ran on {}", outcome.backends().join(", "));
    Ok(())
}
