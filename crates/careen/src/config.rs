//! Finds and reads the config file, and joins it with the plugin flags.

use std::{
    env,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result};
use careen_executor::PluginSetup;
use careen_input::read_text;
use serde_json::Value;

use crate::flags::{ConfigFlag, PluginFlags};

const LARGEST: u64 = 1 << 20;

static LOADED: OnceLock<(PathBuf, Value)> = OnceLock::new();

pub(crate) fn plugin_setup(flags: &PluginFlags) -> Result<PluginSetup> {
    if flags.no_plugins {
        return Ok(PluginSetup::default());
    }
    let mut setup = from_file(&flags.config)?;
    flags
        .plugin
        .iter()
        .try_for_each(|plugin| setup.add_plugin(plugin))?;
    flags
        .plugin_dir
        .iter()
        .for_each(|folder| setup.add_folder(folder));
    Ok(setup)
}

pub(crate) fn from_file(flag: &ConfigFlag) -> Result<PluginSetup> {
    match load(flag.path.clone())? {
        Some((path, config)) => Ok(PluginSetup::from_config(&path, &config)?),
        None => Ok(PluginSetup::default()),
    }
}

/// The file that is named, or else the default one if that exists.
pub(crate) fn load(named: Option<PathBuf>) -> Result<Option<(PathBuf, Value)>> {
    let Some(path) = named.or_else(default_path) else {
        return Ok(None);
    };
    // A pipe, as from `--config <(…)`, can be read only once.
    if let Some((read_before, config)) = LOADED.get()
        && *read_before == path
    {
        return Ok(Some((path, config.clone())));
    }
    let config = read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    LOADED.get_or_init(|| (path.clone(), config.clone()));
    Ok(Some((path, config)))
}

/// A link that leads nowhere counts as a file, so that its gates are not silently left out.
fn default_path() -> Option<PathBuf> {
    let home = env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let folder = home
        .or_else(|| Some(env::home_dir()?.join(".config")))?
        .join("careen");
    ["config.yaml", "config.yml"]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|path| path.symlink_metadata().is_ok())
}

fn read(path: &Path) -> Result<Value> {
    // A snippet could quote a secret.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    Ok(serde_saphyr::from_str_with_options(
        &read_text(path, LARGEST)?,
        options,
    )?)
}
