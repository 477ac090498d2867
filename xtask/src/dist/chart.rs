//! The chart, packed as `helm package` does it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{
    CHECKOUT, VERSION,
    tarball::{Entry, Tarball},
};

/// Replaced as text, because the file's comments are the chart's manual.
const REPOSITORY_LINE: &str = "\n  repository: careen\n";

/// `image` becomes the default of `image.repository`.
pub fn write(image: &str, out: &Path) -> Result<PathBuf> {
    let source = Path::new(CHECKOUT).join("deploy/chart");
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string(source.join("Chart.yaml"))?)?;
    ensure!(
        chart["version"] == VERSION && chart["appVersion"] == VERSION,
        "Chart.yaml must have {VERSION} as its version and appVersion"
    );
    let values = fs::read_to_string(source.join("values.yaml"))?;
    ensure!(
        values.matches(REPOSITORY_LINE).count() == 1,
        "values.yaml must have the line {REPOSITORY_LINE:?} once"
    );
    let values = values.replace(REPOSITORY_LINE, &format!("\n  repository: {image}\n"));

    let mut tarball = Tarball::default();
    tarball.add_folder(Path::new("careen"), &source)?;
    tarball.add("careen/values.yaml", Entry::Text(values));
    let file = out.join(format!("careen-{VERSION}.tgz"));
    tarball.write_compressed(&file)?;
    Ok(file)
}
