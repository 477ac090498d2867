//! The store in the state folder.

use std::{
    fs::File,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{
    lock::Lock,
    traits::{Claim, Store},
};
use crate::{
    error::{Doing, Error, Result},
    health::Health,
    key::Key,
    record::Record,
    state_folder::DATABASE,
};

/// Each takes the schema one version further, and the records in it. Add to them, but edit none.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE clusters (
        cluster_group   TEXT NOT NULL,
        name            TEXT NOT NULL,
        record          TEXT NOT NULL,
        health          TEXT,
        previous_health TEXT,
        PRIMARY KEY (cluster_group, name)
    ) STRICT;
"];

#[derive(Clone)]
pub(crate) struct SqliteStore {
    folder: PathBuf,
    connection: Arc<Mutex<Connection>>,
}

struct SqliteClaim {
    store: SqliteStore,
    key: Key,
    _lock: Lock,
}

impl SqliteStore {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(DATABASE);
        let connection =
            open(&path, &MIGRATIONS).doing(format_args!("open the store {}", path.display()))?;
        remove_abandoned_locks(folder);
        Ok(Self {
            folder: folder.to_owned(),
            connection: Arc::new(Mutex::new(connection)),
        })
    }

    fn run<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        work(&connection).doing(format_args!(
            "use the store {}",
            self.folder.join(DATABASE).display()
        ))
    }

    fn lock_file(&self, key: &Key) -> PathBuf {
        self.folder.join(key.digest() + ".lock")
    }

    fn keys_where(&self, is_wanted: impl Fn(&Record) -> bool) -> Result<Vec<Key>> {
        let rows: Vec<_> = self.run(|db| {
            let mut query =
                db.prepare("SELECT name, record FROM clusters ORDER BY cluster_group, name")?;
            query.query_map([], |row| row.try_into())?.collect()
        })?;
        let records: Vec<_> = rows.into_iter().map(decode).collect::<Result<_>>()?;
        Ok(records
            .into_iter()
            .filter(is_wanted)
            .map(|record| record.cluster.key())
            .collect())
    }
}

fn open(path: &Path, migrations: &[&str]) -> Result<Connection, Box<dyn std::error::Error>> {
    // The file is created here to set its mode. An existing one is not opened, because closing it
    // would drop SQLite's locks on it.
    if !path.exists() {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(30))?;
    // The secrets of a deleted cluster must not linger in free pages.
    connection.pragma_update(None, "secure_delete", true)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let due = migrations.get(version as usize..).ok_or(format!(
        "it has schema version {version}, from a newer careen"
    ))?;
    for (next, migration) in (version + 1..).zip(due) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", next)?;
    }
    transaction.commit()?;
    Ok(connection)
}

/// A deletion that is killed after its last write leaves a lock that nobody would take again.
fn remove_abandoned_locks(folder: &Path) {
    let is_digest =
        |stem: &str| stem.len() == 16 && stem.bytes().all(|digit| digit.is_ascii_hexdigit());
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_suffix(".lock"))
            .is_some_and(is_digest)
        {
            drop(Lock::try_take(&entry.path()));
        }
    }
}

/// serde's own message could quote a secret.
fn decode((name, text): (String, String)) -> Result<Record> {
    serde_json::from_str(&text).map_err(|error| Error::Cannot {
        doing: format!("read the record of cluster {name}"),
        cause: format!(
            "it is damaged at character {}, or from a newer careen",
            error.column()
        ),
    })
}

#[async_trait(?Send)]
impl Store for SqliteStore {
    async fn keys(&self) -> Result<Vec<Key>> {
        self.keys_where(|_| true)
    }

    async fn unfinished(&self) -> Result<Vec<Key>> {
        self.keys_where(|record| record.state.is_under_way())
    }

    async fn get(&self, key: &Key) -> Result<Option<Record>> {
        let query = "SELECT name, record FROM clusters WHERE cluster_group = ?1 AND name = ?2";
        self.run(|db| {
            db.query_row(query, [&key.group, &key.name], |row| row.try_into())
                .optional()
        })?
        .map(decode)
        .transpose()
    }

    async fn claim(&self, key: &Key) -> Result<Option<Box<dyn Claim>>> {
        // Whoever only looks at the lock holds it for an instant.
        for _ in 0..10 {
            if let Some(lock) =
                Lock::try_take(&self.lock_file(key)).doing(format_args!("lock cluster {key}"))?
            {
                return Ok(Some(Box::new(SqliteClaim {
                    store: self.clone(),
                    key: key.clone(),
                    _lock: lock,
                })));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(None)
    }

    async fn is_claimed(&self, key: &Key) -> Result<bool> {
        Ok(Lock::is_taken(&self.lock_file(key)))
    }

    async fn note_health(&self, key: &Key, health: Health) -> Result<Health> {
        let previous: Option<Option<String>> = self.run(|db| {
            let statement = "UPDATE clusters SET previous_health = health, health = ?3
                             WHERE cluster_group = ?1 AND name = ?2 AND health IS NOT ?3";
            db.execute(
                statement,
                params![key.group, key.name, serde_json::json!(health).as_str()],
            )?;
            let query =
                "SELECT previous_health FROM clusters WHERE cluster_group = ?1 AND name = ?2";
            db.query_row(query, [&key.group, &key.name], |row| row.get(0))
                .optional()
        })?;
        Ok(serde_json::from_value(previous.flatten().into()).unwrap_or_default())
    }
}

#[async_trait(?Send)]
impl Claim for SqliteClaim {
    async fn get(&self) -> Result<Option<Record>> {
        self.store.get(&self.key).await
    }

    async fn put(&self, record: &Record) -> Result<()> {
        let text = serde_json::to_string(record).doing("encode a record")?;
        let statement = "INSERT INTO clusters (cluster_group, name, record) VALUES (?1, ?2, ?3)
                         ON CONFLICT DO UPDATE SET record = excluded.record";
        self.store.run(|db| {
            db.execute(statement, [&self.key.group, &self.key.name, &text])
                .map(drop)
        })?;
        tracing::debug!("wrote: the record of {}", self.key);
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        let statement = "DELETE FROM clusters WHERE cluster_group = ?1 AND name = ?2";
        self.store.run(|db| {
            db.execute(statement, [&self.key.group, &self.key.name])
                .map(drop)
        })?;
        tracing::debug!("wrote: the end of {}", self.key);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn key() -> Key {
        Key {
            group: "g".into(),
            name: "dev".into(),
        }
    }

    fn store_of_version_1(folder: &Path) {
        Connection::open(folder.join(DATABASE))
            .unwrap()
            .execute_batch(include_str!("version_1.sql"))
            .unwrap();
    }

    /// Users hold such stores. They must open in every later release, so add files like it but edit
    /// none.
    #[tokio::test]
    async fn schema_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        store_of_version_1(folder.path());
        let store = SqliteStore::open(folder.path()).unwrap();
        let text: String = store
            .run(|db| db.query_row("SELECT record FROM clusters", [], |row| row.get(0)))
            .unwrap();
        assert_eq!(
            json!(store.get(&key()).await.unwrap()),
            text.parse::<Value>().unwrap()
        );
        assert_eq!(
            store.note_health(&key(), Health::Critical).await.unwrap(),
            Health::Ok
        );
    }

    #[tokio::test]
    async fn opening_removes_the_lock_of_a_killed_process_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(folder.path()).unwrap();
        let _held = store.claim(&key()).await.unwrap().unwrap();
        let abandoned = store.lock_file(&Key {
            name: "gone".into(),
            ..key()
        });
        let foreign = folder.path().join("Cargo.lock");
        File::create(&abandoned)
            .and(File::create(&foreign))
            .unwrap();
        let reopened = SqliteStore::open(folder.path()).unwrap();
        assert!(!abandoned.exists() && foreign.exists());
        assert!(reopened.claim(&key()).await.unwrap().is_none());
    }

    #[test]
    fn a_migration_happens_whole_or_not_at_all_and_a_newer_store_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        store_of_version_1(folder.path());
        let path = folder.path().join(DATABASE);
        let add = "ALTER TABLE clusters ADD COLUMN extra TEXT";
        assert!(open(&path, &[MIGRATIONS[0], add, "not SQL"]).is_err());
        let migrated = open(&path, &[MIGRATIONS[0], add]).unwrap();
        assert_eq!(
            migrated.query_row("SELECT name FROM clusters WHERE extra IS NULL", [], |row| {
                row.get(0)
            }),
            Ok("dev".to_owned())
        );
        let refusal = SqliteStore::open(folder.path()).err().unwrap().to_string();
        assert!(
            refusal.ends_with("it has schema version 2, from a newer careen"),
            "{refusal}"
        );
    }
}
