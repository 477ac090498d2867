//! A plugin's first line: `CORE|APPLICATION|NETWORK|ADDRESS|PROTOCOL|CERTIFICATE`.

use super::source::Address;

/// go-plugin takes anything shorter for a stray field.
const SHORTEST_CERTIFICATE: usize = 51;

pub(super) fn parse(line: &str) -> Result<Address, String> {
    let line = line.trim();
    let [core, application, network, address, rest @ ..] = &line.split('|').collect::<Vec<_>>()[..]
    else {
        let start = &line[..line.floor_char_boundary(80)];
        return Err(format!(
            "its first line is {start:?}, not a handshake such as \"1|0|unix|PATH|grpc|\""
        ));
    };
    let protocol = rest.first().unwrap_or(&"netrpc");
    for (field, found, wanted) in [
        ("core version", core, "1"),
        ("version", application, "0"),
        ("protocol", protocol, "grpc"),
    ] {
        if *found != wanted {
            return Err(format!("its handshake has {field} {found:?}, not {wanted}"));
        }
    }
    if rest
        .get(1)
        .is_some_and(|certificate| certificate.len() >= SHORTEST_CERTIFICATE)
    {
        return Err(
            "its handshake asks for TLS, which only a plugin at an address can have".into(),
        );
    }
    match *network {
        "unix" => Ok(Address::Unix(address.into())),
        "tcp" => Address::tcp(address)
            .ok()
            .filter(Address::is_local)
            .ok_or(format!(
                "its handshake has the address {address:?}, not a port on loopback"
            )),
        _ => Err(format!(
            "its handshake has network {network:?}, not unix or tcp"
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest::proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_line_leads_off_this_machine(line in r"(1\|0\|)?(tcp\||unix\|)?(127\.0\.0\.1|\[::1\]|localhost|192\.0\.2\.1|:|80|99999|\||grpc|\PC{0,90}){0,6}(\|grpc)?") {
            proptest::prop_assert!(parse(&line).ok().is_none_or(|address| address.is_local()));
        }
    }

    #[test]
    fn each_field_is_checked() {
        assert_eq!(
            parse("1|0|unix|/tmp/p|grpc|\r\n"),
            Ok(Address::Unix("/tmp/p".into()))
        );
        assert_eq!(
            parse("1|0|tcp|127.0.0.1:10000|grpc"),
            Ok(Address::Tcp {
                host: "127.0.0.1".into(),
                port: 10000
            })
        );
        for (line, error) in [
            ("hello", "its first line is \"hello\""),
            ("2|0|unix|/p|grpc|", "core version \"2\", not 1"),
            ("1|5|unix|/p|grpc|", "version \"5\", not 0"),
            ("1|0|unix|/p", "protocol \"netrpc\", not grpc"),
            ("1|0|udp|/p|grpc", "network \"udp\""),
            ("1|0|tcp|192.0.2.1:1|grpc", "not a port on loopback"),
            (
                &format!("1|0|unix|/p|grpc|{}", "A".repeat(60)),
                "asks for TLS",
            ),
        ] {
            assert!(parse(line).unwrap_err().contains(error), "{line}");
        }
    }
}
