//! The operator's pages.

pub mod records;
pub mod status;
pub mod tenant_changes;
pub mod tenants;

use axum::routing::{get, post};

use super::prelude::Routes;

pub fn admin() -> Routes {
    Routes::new()
        .route(status::STATUS, get(status::status))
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
    Routes::new().route("/tenants", get(tenants::list)).route("/tenants/{tenant}", get(tenants::show))
}

pub fn manage() -> Routes {
    use tenant_changes as changes;
    Routes::new()
        .route("/tenants", post(changes::create))
        .route("/tenants/{tenant}/rules", post(changes::save_rules))
        .route("/tenants/{tenant}/suspend", post(changes::suspend))
        .route("/tenants/{tenant}/resume", post(changes::resume))
        .route("/tenants/{tenant}/delete", get(changes::ask_to_delete).post(changes::delete))
        .route("/tenants/{tenant}/keys", post(changes::create_key))
        .route("/tenants/{tenant}/keys/{id}/revoke", get(changes::ask_to_revoke).post(changes::revoke_key))
        .route("/tenants/{tenant}/erasures", post(changes::erase))
}
