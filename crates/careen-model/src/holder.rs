//! A careen process names itself `USER@HOST_PID_SCOPE_NONCE` in Leases and records.

/// Such as "alice@laptop (process 1175)". Any other kind of name is returned as it is.
pub fn describe_holder(holder: &str) -> String {
    let parts: Vec<&str> = holder.rsplitn(4, '_').collect();
    match parts[..] {
        [_nonce, _scope, pid, who] if pid.parse::<u32>().is_ok() => {
            format!("{who} (process {pid})")
        }
        _ => holder.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_reads_as_a_user_and_a_host() {
        for (holder, expected) in [
            ("a_b@my_vm_1175_bcad2eae_1a9f", "a_b@my_vm (process 1175)"),
            ("vm_1175__1a9f", "vm (process 1175)"),
            ("some_other_tool_entirely", "some_other_tool_entirely"),
        ] {
            assert_eq!(describe_holder(holder), expected);
        }
    }
}
