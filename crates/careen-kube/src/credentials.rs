//! Runs exec credential plugins. `kube` would run one three times at start-up, prompting the user
//! each time, and would never renew a client certificate.

use std::{io::IsTerminal, process::Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use crate::{Error, Result};

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    expiration_timestamp: Option<Timestamp>,
    token: Option<SecretString>,
    client_certificate_data: Option<String>,
    client_key_data: Option<SecretString>,
}

/// Replaces the user's plugin, if there is one, by what it issues. Returns when that expires.
pub(crate) async fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>> {
    // As in kubectl, a token wins over the plugin.
    let (Some(plugin), None) = (user.exec.take(), &user.token) else {
        return Ok(None);
    };
    let command = plugin.command.clone().unwrap_or_default();
    let issued = run(&command, &plugin)
        .await
        .map_err(|cause| Error::Credentials { command, cause })?;
    user.token = issued
        .token
        .filter(|token| !token.expose_secret().is_empty());
    if let (Some(certificate), Some(key)) = (issued.client_certificate_data, issued.client_key_data)
        && !certificate.is_empty()
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key.expose_secret()).into());
    }
    Ok(issued.expiration_timestamp)
}

/// kubectl trims a token file, and `kube` would put its newline into the header. So such a file is read here,
/// and again when its token is rejected.
pub(crate) fn trim_token_file(user: &mut AuthInfo) {
    if user.token.is_none()
        && let Some(file) = &user.token_file
        && let Ok(text) = std::fs::read_to_string(file)
        && text.trim() != text
    {
        user.token = Some(text.trim().into());
    }
}

async fn run(command: &str, plugin: &ExecConfig) -> Result<Issued, String> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal();
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": { "interactive": interactive },
    });
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|pair| Some((pair.get("name")?, pair.get("value")?)));
    let child = tokio::process::Command::new(command)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match &plugin.install_hint {
            Some(hint) => format!("{error}\n{hint}"),
            None => error.to_string(),
        })?;
    let output = child
        .wait_with_output()
        .await
        .map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(output.status.to_string());
    }
    // The parser's error would quote the output, which is the secret.
    let credential: ExecCredential = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| "its output is not an ExecCredential")?;
    Ok(credential.status)
}
