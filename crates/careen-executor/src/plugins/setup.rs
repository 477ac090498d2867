//! Which plugins the user wants, from flags and the config file. Nothing is started here.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use careen_model::parse_duration;
use careen_plugin::host::{Deadlines, Launch, Source, Tls, parse_config};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::PluginError;

const FORMAT_VERSION: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    version: Option<u32>,
    timeout: Option<TimeLimit>,
    hook_timeout: Option<TimeLimit>,
    sources: Option<Vec<Entry>>,
    plugins: Option<BTreeMap<String, Value>>,
    /// The program reads this section along with its flags.
    #[serde(rename = "roll")]
    _roll: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    path: Option<PathBuf>,
    dir: Option<PathBuf>,
    address: Option<String>,
    tls: Option<Tls>,
    timeout: Option<TimeLimit>,
    hook_timeout: Option<TimeLimit>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct TimeLimit(pub(super) Duration);

impl TryFrom<Value> for TimeLimit {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let duration = value.as_str().and_then(|text| parse_duration(text).ok());
        let is_sane =
            |duration: &Duration| !duration.is_zero() && duration.as_secs() <= 24 * 60 * 60;
        duration
            .filter(is_sane)
            .map(Self)
            .ok_or("expected a duration such as 30s or 5m, above 0 and up to 24h")
    }
}

#[derive(Clone, Default)]
pub struct PluginSetup {
    /// The config file, if there is one.
    pub(super) file: PathBuf,
    pub(super) sources: Vec<(Source, Deadlines)>,
    /// How many of them the file lists.
    pub(super) listed: usize,
    /// Folders that gave no plugin.
    pub(super) missing: Vec<PluginError>,
    /// Each plugin's own config, by its id.
    pub(super) sections: BTreeMap<String, Value>,
    pub(super) deadlines: Deadlines,
    /// For programs and commands, on top of careen's own.
    pub environment: Vec<(String, OsString)>,
}

impl PluginSetup {
    pub fn from_config(file: &Path, config: &Value) -> Result<Self, PluginError> {
        let mut setup = Self {
            file: file.to_owned(),
            ..Self::default()
        };
        if config["version"]
            .as_u64()
            .is_some_and(|version| version > FORMAT_VERSION.into())
        {
            return Err(setup.error(format!(
                "it has format version {}, from a newer careen",
                config["version"]
            )));
        }
        let config: ConfigFile =
            parse_config(or_empty(config)).map_err(|cause| setup.error(cause))?;
        if config
            .version
            .is_some_and(|version| version != FORMAT_VERSION)
        {
            return Err(setup.error(format!("`version`: expected {FORMAT_VERSION}")));
        }
        setup.deadlines = with_limits(Deadlines::default(), config.timeout, config.hook_timeout);
        setup.sections = config.plugins.unwrap_or_default();
        for (index, entry) in config.sources.into_iter().flatten().enumerate() {
            setup
                .add_entry(entry)
                .map_err(|cause| setup.error(format!("`sources[{index}]`: {cause}")))?;
        }
        setup.listed = setup.sources.len();
        Ok(setup)
    }

    fn add_entry(&mut self, entry: Entry) -> Result<(), String> {
        let resolve = |path: Option<PathBuf>| path.map(|path| self.resolve(&path));
        let tls = entry.tls.map(|tls| Tls {
            ca: resolve(tls.ca),
            cert: resolve(tls.cert),
            key: resolve(tls.key),
            ..tls
        });
        let sources = match (resolve(entry.path), resolve(entry.dir), entry.address, tls) {
            (Some(path), None, None, None) => vec![program(path)],
            (None, Some(folder), None, None) => self.find_in(&folder),
            (None, None, Some(address), tls) => vec![Source::service(&address, tls)?],
            _ => {
                return Err(
                    "give one of `path`, `dir` and `address`, and `tls` only with `address`".into(),
                );
            }
        };
        self.add(
            sources,
            with_limits(self.deadlines, entry.timeout, entry.hook_timeout),
        );
        Ok(())
    }

    pub fn add_plugin(&mut self, path_or_address: &Path) -> Result<(), PluginError> {
        self.add(vec![source(path_or_address)?], self.deadlines);
        Ok(())
    }

    pub fn add_folder(&mut self, folder: &Path) {
        let programs = self.find_in(folder);
        self.add(programs, self.deadlines);
    }

    fn find_in(&mut self, folder: &Path) -> Vec<Source> {
        match programs_in(folder) {
            Ok(programs) => programs,
            Err(error) => {
                self.missing.push(error);
                Vec::new()
            }
        }
    }

    /// A plugin that is named twice, such as by a flag and in the file, runs once.
    fn add(&mut self, sources: Vec<Source>, deadlines: Deadlines) {
        for source in sources {
            if self.entry_like(&source).is_none() {
                self.sources.push((source, deadlines));
            }
        }
    }

    fn entry_like(&self, source: &Source) -> Option<&(Source, Deadlines)> {
        self.sources
            .iter()
            .find(|(known, _)| known.to_string() == source.to_string())
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.missing.is_empty() && self.sections.is_empty()
    }

    /// How to run one plugin, with what the config file says of it.
    pub fn launch_of(&self, path_or_address: &Path) -> Result<Launch, PluginError> {
        let source = source(path_or_address)?;
        match self.entry_like(&source) {
            Some(entry) => Ok(self.launch(entry)),
            None => Ok(self.launch(&(source, self.deadlines))),
        }
    }

    pub(super) fn launch(&self, (source, deadlines): &(Source, Deadlines)) -> Launch {
        Launch {
            source: source.clone(),
            deadlines: *deadlines,
            environment: self.environment.clone(),
        }
    }

    pub fn config_of(&self, id: &str) -> Value {
        or_empty(self.sections.get(id).unwrap_or(&Value::Null)).clone()
    }

    /// A path in the config file counts from that file's folder.
    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.file.parent().unwrap_or(Path::new("")).join(path),
        }
    }

    pub(super) fn error(&self, cause: String) -> PluginError {
        PluginError::Config {
            file: self.file.clone(),
            cause,
        }
    }
}

fn or_empty(value: &Value) -> &Value {
    static EMPTY: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| json!({}));
    if value.is_null() { &EMPTY } else { value }
}

fn with_limits(base: Deadlines, question: Option<TimeLimit>, hook: Option<TimeLimit>) -> Deadlines {
    Deadlines {
        question: question.map_or(base.question, |limit| limit.0),
        hook: hook.map_or(base.hook, |limit| limit.0),
    }
}

fn unusable(path: &Path, cause: impl ToString) -> PluginError {
    PluginError::Unusable {
        plugin: path.display().to_string(),
        cause: cause.to_string(),
    }
}

fn source(path_or_address: &Path) -> Result<Source, PluginError> {
    match path_or_address.to_str() {
        // The text is not repeated, because it may hold a password.
        Some(text) if Source::is_address(text) => {
            Source::service(text, None).map_err(|cause| unusable(Path::new("address"), cause))
        }
        _ => Ok(program(path_or_address.to_owned())),
    }
}

fn program(path: PathBuf) -> Source {
    Source::Program(std::path::absolute(&path).unwrap_or(path))
}

/// The executable files, by name. Plugins are also shipped as `*.so`, and one of those must not be missed for its mode.
fn programs_in(folder: &Path) -> Result<Vec<Source>, PluginError> {
    let entries =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| unusable(folder, error))?;
    paths.retain(|path| {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let may_run = fs::metadata(path)
            .ok()
            .is_none_or(|file| file.permissions().mode() & 0o111 != 0);
        !is_hidden
            && !path.is_dir()
            && (may_run || path.extension().is_some_and(|extension| extension == "so"))
    });
    if paths.is_empty() {
        return Err(unusable(folder, "this folder has no executable file"));
    }
    paths.sort();
    Ok(paths.into_iter().map(program).collect())
}
