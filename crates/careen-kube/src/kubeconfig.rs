//! Reads and merges kubeconfig files.

use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

use crate::{Error, Result};

pub(crate) fn read(path: &Path) -> Result<Kubeconfig> {
    let config = Kubeconfig::read_from(path).map_err(|error| {
        let cause = match error {
            KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
            // The parser's own message quotes the lines round the fault, tokens and all.
            KubeconfigError::Parse(cause) => match cause.location() {
                Some(at) => format!(
                    "not a valid kubeconfig at line {}, column {}",
                    at.line(),
                    at.column()
                ),
                None => "not a valid kubeconfig".to_owned(),
            },
            other => other.to_string(),
        };
        Error::Config(format!("cannot read {}: {cause}", path.display()))
    })?;
    Ok(normalize(config, path.parent().unwrap_or(path)))
}

pub(crate) fn self_contained(text: &str) -> Result<Kubeconfig> {
    let config = Kubeconfig::from_yaml(text)
        .map_err(|_| Error::Config("it is not a valid kubeconfig".into()))?;
    let config = normalize(config, Path::new(""));
    let clusters = config
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref());
    let in_clusters = clusters.flat_map(|it| {
        [
            ("certificate-authority", it.certificate_authority.is_some()),
            ("proxy-url", it.proxy_url.is_some()),
        ]
    });
    let in_users = config
        .auth_infos
        .iter()
        .filter_map(|named| named.auth_info.as_ref())
        .flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        });
    let outside = in_clusters.chain(in_users).find(|(_, is_there)| *is_there);
    outside.map_or(Ok(config), |(key, _)| {
        Err(Error::Config(format!(
            "the kubeconfig must hold its credentials itself, and may not have `{key}`"
        )))
    })
}

/// Missing files are skipped; among the others, the first to set a value wins.
pub(crate) fn merge(paths: impl IntoIterator<Item = PathBuf>) -> Result<Kubeconfig> {
    paths.into_iter().filter(|path| path.exists()).try_fold(
        Kubeconfig::default(),
        |merged, path| {
            let next = read(&path)?;
            merged
                .merge(next)
                .map_err(|error| Error::Config(format!("cannot merge {}: {error}", path.display())))
        },
    )
}

/// To kubectl an empty string is no value, and base64 may be wrapped. `kube` has joined relative paths to `folder`.
fn normalize(mut config: Kubeconfig, folder: &Path) -> Kubeconfig {
    let empty_path = folder.join("");
    let text = |field: &mut Option<String>| drop(field.take_if(|text| text.is_empty()));
    let path = |field: &mut Option<String>| {
        drop(field.take_if(|path| empty_path.to_str() == Some(path.as_str())))
    };
    let unwrapped =
        |data: &str| Some(data.replace(['\r', '\n'], "")).filter(|data| !data.is_empty());

    text(&mut config.current_context);
    for cluster in config
        .clusters
        .iter_mut()
        .filter_map(|named| named.cluster.as_mut())
    {
        [
            &mut cluster.server,
            &mut cluster.proxy_url,
            &mut cluster.tls_server_name,
        ]
        .into_iter()
        .for_each(text);
        path(&mut cluster.certificate_authority);
        cluster.certificate_authority_data = cluster
            .certificate_authority_data
            .as_deref()
            .and_then(unwrapped);
    }
    for user in config
        .auth_infos
        .iter_mut()
        .filter_map(|named| named.auth_info.as_mut())
    {
        [
            &mut user.username,
            &mut user.impersonate,
            &mut user.impersonate_uid,
        ]
        .into_iter()
        .for_each(text);
        [
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_key,
        ]
        .into_iter()
        .for_each(path);
        user.token.take_if(|token| token.expose_secret().is_empty());
        user.client_certificate_data = user.client_certificate_data.as_deref().and_then(unwrapped);
        user.client_key_data = user
            .client_key_data
            .take()
            .and_then(|key| unwrapped(key.expose_secret()))
            .map(Into::into);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        std::fs::write(
            &path,
            "users:\n- name: a\n  user: {token: hunter2\nclusters: [\n",
        )
        .unwrap();
        let message = read(&path).unwrap_err().to_string();
        assert!(
            message.contains("at line") && !message.contains("hunter2"),
            "{message}"
        );
    }
}
