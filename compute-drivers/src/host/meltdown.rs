//! Reads whether the processor has the Meltdown flaw, which bears on the choice of a backend.

/// Whether the processor has the flaw, even if the kernel mitigates it.
pub(crate) fn is_open_to_meltdown() -> bool {
    let status = std::fs::read_to_string("/sys/devices/system/cpu/vulnerabilities/meltdown");
    is_affected(&status.unwrap_or_default())
}

fn is_affected(status: &str) -> bool {
    ["Mitigation", "Vulnerable"].iter().any(|word| status.starts_with(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mitigated_processor_counts_as_affected() {
        assert!(is_affected("Mitigation: PTI\n") && is_affected("Vulnerable\n"));
        assert!(!is_affected("Not affected\n"));
    }
}
