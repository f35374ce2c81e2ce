//! What earlier releases stored and offered, each recorded in a folder here. Part of the `e2e` tests.

mod compare;
mod fixture;
mod observe;
mod offered;
mod record;
mod scene;
mod stored;
