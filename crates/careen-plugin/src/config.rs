use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// The config of a plugin that has no settings.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[non_exhaustive]
pub struct NoConfig {}

/// Reads a typed config. A misspelt key must not pass for a setting that was left out.
pub fn parse_config<T: DeserializeOwned>(config: &Value) -> Result<T, String> {
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path| {
        unknown.push(format!("`{}`", path.to_string().replace("?.", "")))
    };
    let parsed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(config, &mut note));
    if !unknown.is_empty() {
        return Err(format!("unknown key {}", unknown.join(", ")));
    }
    parsed.map_err(|error| {
        let message = without_value(&error.inner().to_string());
        if error.path().iter().next().is_some() {
            format!("`{}`: {message}", error.path())
        } else {
            message
        }
    })
}

/// serde quotes a value of the wrong type, and it may be a secret.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((_, expected))
            if message.starts_with("invalid type") || message.starts_with("invalid value") =>
        {
            let is_integer = expected
                .strip_prefix(['u', 'i'])
                .is_some_and(|bits| bits.parse::<u8>().is_ok());
            match expected {
                _ if is_integer => format!("expected a whole number ({expected})"),
                _ if expected.starts_with("struct ") => "expected a map".into(),
                _ => format!("expected {expected}"),
            }
        }
        _ => message.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Config {
        #[serde(rename = "ports")]
        _ports: Vec<u16>,
    }

    #[test]
    fn an_error_names_the_key_and_keeps_the_value_to_itself() {
        for (config, error) in [
            (json!({ "prots": [] }), "unknown key `prots`"),
            (json!({}), "missing field `ports`"),
            (
                json!({ "ports": [1, "hunter2"] }),
                "`ports[1]`: expected a whole number (u16)",
            ),
            (json!("hunter2"), "expected a map"),
        ] {
            assert_eq!(parse_config::<Config>(&config).unwrap_err(), error);
        }
        assert!(parse_config::<NoConfig>(&json!({})).is_ok());
    }
}
