//! Flaws of the processor that bear on the choice of a backend.

use crate::BACKENDS;

/// The names of all backends, in the order in which they are tried for a function that names none.
pub fn preferred_backends() -> [&'static str; BACKENDS.len()] {
    let status = std::fs::read_to_string("/sys/devices/system/cpu/vulnerabilities/meltdown");
    order_for(&status.unwrap_or_default())
}

/// A processor that is open to Meltdown also reads past protection keys when it speculates (Meltdown-PK), and
/// the kernel's mitigation does nothing for that. Intel's advice is separate address spaces.
fn order_for(meltdown: &str) -> [&'static str; BACKENDS.len()] {
    let mut names = BACKENDS;
    if ["Mitigation", "Vulnerable"].iter().any(|word| meltdown.starts_with(word)) {
        names.sort_by_key(|&name| name != "mmu");
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_share_no_address_space_by_default_where_keys_leak() {
        assert_eq!(order_for("Not affected\n"), BACKENDS);
        for status in ["Mitigation: PTI\n", "Vulnerable\n"] {
            assert_eq!(order_for(status), ["mmu", "mpk", "wasm", "cheri"]);
        }
    }
}
