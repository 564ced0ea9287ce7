//! Greets the one item of the input `name`. Standard output is the result.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = dandelion::input("name");
    println!("Hello, {}!", name.text()?);
    Ok(())
}
