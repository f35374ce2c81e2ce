//! `keys`: create, list and revoke API keys.

use anyhow::{Result, anyhow, bail, ensure};
use chrono::{DateTime, SecondsFormat, Utc};
use clap::Subcommand;

use crate::{
    config::{Env, Tenancy, read_with_database},
    store::{
        COMMAND, Store,
        access::api_keys::{NewKey, id_of},
    },
    subscription::clean_name,
    tenant::{TenantId, access::Scope},
    time::duration::Span,
};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new key. It is shown only this once
    Create {
        /// What the key may do: tenant, read, producer, admin, manage, or several with commas
        #[arg(long, required = true, value_delimiter = ',')]
        scope: Vec<Scope>,
        /// Whose key it is; '*' lets a producer publish for every tenant [default: STREAMING_HUB_TENANT_ID]
        #[arg(long)]
        tenant: Option<String>,
        /// The only source that a producer may publish as
        #[arg(long)]
        source: Option<String>,
        /// What to call it in lists
        #[arg(long)]
        name: Option<String>,
        /// How long the key works, such as 90d or 12h [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires: Option<Span>,
    },
    /// List the keys, without their secrets
    List,
    /// Revoke a key. Every replica refuses it within 5 s
    Revoke {
        /// The key's id from `keys list`, or the key itself
        id: String,
    },
}

pub async fn run(command: Command) -> Result<()> {
    let (database, tenancy) = read_with_database(Env::of_process(), |env| Some(Tenancy::read(env)))?;
    let store = Store::open(&database).await?;
    match command {
        Command::Create { scope, tenant, source, mut name, expires } => {
            clean_name("--name", &mut name)?;
            let tenant = owner(tenant.as_deref(), &scope, &tenancy)?;
            let source = source.as_deref().map(str::trim);
            ensure!(source != Some(""), "--source may not be empty");
            ensure!(
                source.is_none() || scope.contains(&Scope::Producer),
                "--source needs the producer scope"
            );
            ensure!(expires.is_none_or(|span| !span.0.is_zero()), "--expires must be longer than zero");
            // It would work for the next tenant of that name.
            if let Some(tenant) = tenant.as_ref().filter(|_| scope.iter().any(|scope| !scope.is_operators()))
            {
                let is_deleted = store.tenant_status(tenant).await?.is_deleted();
                ensure!(
                    !is_deleted,
                    "the tenant {tenant} is deleted: PUT /admin/tenants/{tenant} makes it again"
                );
                if let Some(other) = store.lookalike_of(tenant).await? {
                    bail!("--tenant {}", tenant.differs_in_case_from(&other));
                }
            }
            let scopes = scope.iter().map(Scope::to_string).collect();
            let (name, lifetime) = (name.as_deref(), expires.map(|span| span.0));
            let new = NewKey { tenant: tenant.as_ref(), scopes, source, name, lifetime, from_api: false };
            println!("{}", store.create_key(COMMAND, new).await?.0);
        }
        Command::List => list(&store).await?,
        Command::Revoke { id } => {
            let id = id_of(&id);
            ensure!(
                store.revoke_key(COMMAND, &id, true).await?,
                "there is no such key; `streaming-hub keys list` shows the ids"
            );
            eprintln!("Revoked {id}.");
        }
    }
    store.close().await;
    Ok(())
}

fn owner(given: Option<&str>, scopes: &[Scope], tenancy: &Tenancy) -> Result<Option<TenantId>> {
    let tenant = match given.map(str::trim) {
        None => tenancy.tenant.clone(),
        Some("*") if scopes.contains(&Scope::Tenant) || scopes.contains(&Scope::Read) => {
            bail!("a key with the tenant or the read scope needs one tenant, not '*'")
        }
        Some("*") => return Ok(None),
        Some(text) => text.parse().map_err(|why| anyhow!("--tenant {why}"))?,
    };
    if tenant != tenancy.tenant && !tenancy.multi_tenant {
        eprintln!(
            "Note: /v1 refuses this key unless the hub runs with MULTI_TENANT_ENABLED=true or as this tenant."
        );
    }
    Ok(Some(tenant))
}

async fn list(store: &Store) -> Result<()> {
    let time = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let mut rows = vec![["ID", "TENANT", "SCOPES", "SOURCE", "CREATED", "STATE", "NAME"].map(String::from)];
    for key in store.keys().await? {
        let state = match (key.revoked_at, key.expires_at) {
            (Some(at), _) => format!("revoked {}", time(at)),
            (None, Some(at)) => {
                format!("{} {}", if at <= Utc::now() { "expired" } else { "expires" }, time(at))
            }
            (None, None) => "active".into(),
        };
        let (tenant, source) = (key.tenant.unwrap_or("*".into()), key.source.unwrap_or("-".into()));
        rows.push([
            key.id,
            tenant,
            key.scopes.join(","),
            source,
            time(key.created_at),
            state,
            key.name.unwrap_or_default(),
        ]);
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    for row in &rows {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        println!("{}", cells.collect::<Vec<_>>().join("  ").trim_end());
    }
    Ok(())
}
