//! The data keys, wrapped under the KEK.

use std::sync::Arc;

use sqlx::Connection;

use crate::{
    config::Keks,
    store::{COMMAND, Entry, Error, Store},
    tenant::vault::{Vault, random},
};

#[derive(Debug, thiserror::Error)]
pub enum KekError {
    #[error(
        "the KEK does not open this database's data key. Check the variable that STREAMING_HUB_KEK_REF \
         names; during a rotation, STREAMING_HUB_KEK_PREVIOUS_REF must name the old KEK"
    )]
    Wrong,
    #[error(transparent)]
    Store(#[from] Error),
}

impl From<sqlx::Error> for KekError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

fn context(id: i32) -> Vec<u8> {
    format!("data key {id}").into_bytes()
}

fn unwrap(keks: &Keks, id: i32, wrapped: &[u8]) -> Result<Vec<u8>, KekError> {
    let mut candidates = [Some(&keks.current), keks.previous.as_ref()].into_iter().flatten();
    candidates.find_map(|kek| kek.open(&context(id), wrapped)).ok_or(KekError::Wrong)
}

impl Store {
    /// Unwraps the data keys, so that the store can seal and open what it keeps. The first hub to start makes one.
    pub async fn unlock(mut self, keks: &Keks) -> Result<Self, KekError> {
        let mut db = self.connect().await?;
        let first = sqlx::query("INSERT INTO data_keys (id, wrapped) VALUES (1, $1) ON CONFLICT DO NOTHING");
        first.bind(keks.current.seal(&context(1), &random::<32>())).execute(&mut *db).await?;
        let rows: Vec<(i32, Vec<u8>)> =
            sqlx::query_as("SELECT id, wrapped FROM data_keys").fetch_all(&mut *db).await?;
        let keys = rows.iter().map(|(id, wrapped)| Ok((*id, unwrap(keks, *id, wrapped)?)));
        let vault = Vault::new(&keys.collect::<Result<_, KekError>>()?).ok_or(KekError::Wrong)?;
        self.vault = Some(Arc::new(vault));
        Ok(self)
    }

    /// The commands that have no KEK read and write nothing that is sealed.
    pub fn vault(&self) -> &Arc<Vault> {
        self.vault.as_ref().expect("a hub unlocks its store before it uses it")
    }

    /// Wraps every data key under the current KEK, and returns how many there are.
    pub async fn rewrap_data_keys(&self, keks: &Keks) -> Result<usize, KekError> {
        let mut db = self.connect().await?;
        let mut tx = db.begin().await?;
        let rows: Vec<(i32, Vec<u8>)> =
            sqlx::query_as("SELECT id, wrapped FROM data_keys FOR UPDATE").fetch_all(&mut *tx).await?;
        for (id, wrapped) in &rows {
            let wrapped = keks.current.seal(&context(*id), &unwrap(keks, *id, wrapped)?);
            let update = sqlx::query("UPDATE data_keys SET wrapped = $2 WHERE id = $1");
            update.bind(id).bind(wrapped).execute(&mut *tx).await?;
        }
        Entry::new(COMMAND, "kek.rotated", "kek").write(&mut tx).await?;
        tx.commit().await?;
        Ok(rows.len())
    }
}
