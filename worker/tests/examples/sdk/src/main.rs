//! Multiplies the quantities in orders, and keys each order by its number of lines.

use std::collections::BTreeMap;

use dandelion::{Item, input, output};

fn main() -> dandelion::Result<()> {
    let factor: i64 = input("factor").parse()?;
    for order in input("orders") {
        let mut lines: BTreeMap<&str, i64> = order.json()?;
        lines.values_mut().for_each(|quantity| *quantity *= factor);
        let item = Item::from_serde(&lines)?.with_name(order.name());
        output("scaled").push(item.with_key(lines.len() as u32));
    }
    output("copies").extend(input("extras"));
    output("count").push(input("orders").len().to_string());
    Ok(())
}
