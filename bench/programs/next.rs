//! An ordinary program: reads a number, and prints the next.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let number: u64 = std::io::read_to_string(std::io::stdin())?.trim().parse()?;
    println!("{}", number + 1);
    Ok(())
}
