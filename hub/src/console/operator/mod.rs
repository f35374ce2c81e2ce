//! The operator's pages.

pub mod accounts;
pub mod erasures;
pub mod keys;
pub mod records;
pub mod rules;
pub mod status;
pub mod tenant_changes;
pub mod tenants;

use axum::routing::{get, post};

use super::prelude::Routes;

pub fn admin() -> Routes {
    Routes::new()
        .route("/producers", get(status::producers))
        .route("/drift", get(status::drift))
        .route("/dead-letters", get(records::dead_letters))
        .route("/dead-letters/{id}/value", get(records::dead_letter_value))
        .route("/rejected", get(records::rejected))
        .route("/rejected/reingest", post(records::reingest_all))
        .route("/rejected/{id}/value", get(records::rejected_value))
        .route("/rejected/{id}/reingest", post(records::reingest))
}

pub fn overview() -> Routes {
    Routes::new()
        .route("/tenants", get(tenants::list))
        .route("/tenants/{tenant}", get(tenants::show))
        .route("/tenants/{tenant}/audit", get(accounts::audit_page))
}

pub fn manage() -> Routes {
    use tenant_changes as changes;
    Routes::new()
        .route("/tenants", post(changes::create))
        .route("/tenant-defaults", get(rules::show_defaults).post(rules::save_defaults))
        .route("/tenants/{tenant}/rules", post(rules::save))
        .route("/tenants/{tenant}/preview", post(rules::preview))
        .route("/tenants/{tenant}/events", get(accounts::search_events))
        .route("/tenants/{tenant}/events/{ref}", get(accounts::show_event))
        .route("/tenants/{tenant}/portal", post(changes::open_portal))
        .route("/tenants/{tenant}/suspend", get(changes::ask_to_suspend).post(changes::suspend))
        .route("/tenants/{tenant}/resume", post(changes::resume))
        .route("/tenants/{tenant}/delete", get(changes::ask_to_delete).post(changes::delete))
        .route("/tenants/{tenant}/keys", post(keys::create))
        .route("/tenants/{tenant}/keys/{id}/revoke", get(keys::ask_to_revoke).post(keys::revoke))
        .route("/tenants/{tenant}/erasures", post(erasures::erase))
        .route("/dead-letters/{id}/delete", get(records::ask_to_delete).post(records::delete_dead_letter))
        .route("/rejected/{id}/delete", get(records::ask_to_delete).post(records::delete_rejected))
}
