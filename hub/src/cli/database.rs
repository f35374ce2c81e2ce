//! `migrate` and `kek rotate`.

use anyhow::Result;

use crate::{
    config::{Env, Keks, Partitions, read_with_database},
    store::{Store, postgres::schema},
};

pub async fn migrate(grant: Option<&str>) -> Result<()> {
    let (database, partitions) = read_with_database(Env::of_process(), |env| Some(Partitions::read(env)))?;
    schema::migrate(&database, partitions.future_weeks, grant).await?;
    println!("The schema is ready for this hub, which needs version {}.", schema::known_version());
    if let Some(role) = grant {
        println!("The role {role} may serve.");
    }
    Ok(())
}

pub async fn rotate_kek() -> Result<()> {
    let (database, keks) = read_with_database(Env::of_process(), Keks::read)?;
    let store = Store::open(&database).await?;
    let count = store.rewrap_data_keys(&keks).await?;
    store.close().await;
    println!("Data keys now under the current KEK: {count}. STREAMING_HUB_KEK_PREVIOUS_REF can be removed.");
    Ok(())
}
