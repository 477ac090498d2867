//! A record as the data of Secrets: gzipped JSON. The spec is apart, in as many parts as it takes,
//! because it may be larger than a Secret and changes far less often than the rest. No I/O.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{constants::LARGEST_SECRET, record::Record, spec::Secret};

const LARGEST_UNPACKED: u64 = 64 << 20;
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    version: u64,
    /// Without its `cluster`.
    record: Value,
    pub(super) spec: SpecRef,
    /// Those of the provider's that cannot be made again.
    pub(super) files: BTreeMap<String, Secret>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SpecRef {
    pub(super) digest: String,
    /// The names of their Secrets.
    pub(super) parts: Vec<String>,
}

fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    GzEncoder::new(&*serde_json::to_vec(value)?, Compression::fast())
        .read_to_end(&mut packed)
        .map(|_| packed)
}

/// serde's own message could quote a secret.
fn unpack<T: DeserializeOwned>(parts: &[&str]) -> Option<T> {
    let packed = parts
        .iter()
        .map(|part| BASE64_STANDARD.decode(part).ok())
        .collect::<Option<Vec<_>>>()?
        .concat();
    serde_json::from_reader(io::BufReader::new(
        GzDecoder::new(&*packed).take(LARGEST_UNPACKED),
    ))
    .ok()
}

pub(super) fn spec_parts(record: &Record) -> io::Result<Vec<String>> {
    Ok(pack(&record.cluster)?
        .chunks(LARGEST_SECRET)
        .map(|part| BASE64_STANDARD.encode(part))
        .collect())
}

impl Head {
    pub(super) fn encode(
        record: &Record,
        spec: SpecRef,
        files: BTreeMap<String, Secret>,
    ) -> io::Result<String> {
        let mut record = json!(record);
        record
            .as_object_mut()
            .and_then(|fields| fields.remove("cluster"));
        Ok(BASE64_STANDARD.encode(pack(&Self {
            version: FORMAT_VERSION,
            record,
            spec,
            files,
        })?))
    }

    pub(super) fn decode(data: &str) -> Option<Self> {
        unpack::<Self>(&[data]).filter(|head| head.version == FORMAT_VERSION)
    }

    pub(super) fn record(&self, spec_parts: &[&str]) -> Option<Record> {
        let mut record = self.record.as_object()?.clone();
        record.insert("cluster".into(), unpack(spec_parts)?);
        serde_json::from_value(record.into())
            .ok()
            .filter(Record::names_its_own_folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clusters hold such records. They must open in every later release, so add files like it but
    /// edit none.
    #[test]
    fn format_1_opens_whole_and_a_newer_one_or_a_foreign_folder_does_not() {
        let stored: Value = include_str!("secrets_version_1.json").parse().unwrap();
        let open = |stored: &Value| {
            let [head, spec] =
                ["head", "spec"].map(|part| BASE64_STANDARD.encode(pack(&stored[part]).unwrap()));
            Head::decode(&head)?.record(&[&spec])
        };
        let mut expected = stored["head"]["record"].clone();
        expected["cluster"] = stored["spec"].clone();
        assert_eq!(json!(open(&stored)), expected);
        for (pointer, value) in [
            ("/head/version", json!(2)),
            ("/head/record/folder", json!("/etc")),
            ("/head/record/id", json!("../x")),
        ] {
            let mut changed = stored.clone();
            *changed.pointer_mut(pointer).unwrap() = value;
            assert_eq!(open(&changed), None, "{pointer}");
        }
    }
}
