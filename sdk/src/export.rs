//! The macros that export a function as a hook. Natively they only check its signature.

use serde::de::DeserializeOwned;

use crate::{Event, Finding, Manifest, Result};

/// A match hook.
pub type MatchFn<C> = fn(&Event, &C) -> Result<bool>;
/// A transform hook.
pub type TransformFn<C> = fn(Event, &C) -> Result<Event>;
/// A validate hook.
pub type ValidateFn<C> = fn(&Manifest, Option<&Manifest>, &C) -> Result<Vec<Finding>>;

/// Compiles only for a match hook.
pub const fn is_match<C: DeserializeOwned>(_: MatchFn<C>) {}
/// Compiles only for a transform hook.
pub const fn is_transform<C: DeserializeOwned>(_: TransformFn<C>) {}
/// Compiles only for a validate hook.
pub const fn is_validate<C: DeserializeOwned>(_: ValidateFn<C>) {}

/// Exports `fn(&Event, &Config) -> Result<bool>` as the match hook.
///
/// `false` skips the event. An error sends nothing, and the delivery is retried.
#[macro_export]
macro_rules! export_match {
    ($hook:path) => {
        const _: () = $crate::__private::is_match($hook);

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use ::std::{result::Result, string::String};
            use $crate::__private::bindings::matcher::exports::streaming_hub::plugin::match_ as __wit;

            struct __Plugin;

            impl __wit::Guest for __Plugin {
                fn check_config(config: String) -> Result<(), String> {
                    $crate::__private::calls::check_match($hook, &config)
                }

                fn matches(event: __wit::Event, config: String) -> Result<bool, String> {
                    $crate::__private::calls::matches($hook, event, &config)
                }
            }

            $crate::__private::bindings::matcher::__export_matcher!(
                __Plugin with_types_in $crate::__private::bindings::matcher
            );
        };
    };
}

/// Exports `fn(Event, &Config) -> Result<Event>` as the transform hook.
///
/// An error sends nothing, and the delivery is retried.
///
/// ```
/// use streaming_hub_sdk::{Event, NoConfig, Result};
///
/// fn tag(mut event: Event, _: &NoConfig) -> Result<Event> {
///     event.set_extension("team", "risk")?;
///     Ok(event)
/// }
///
/// streaming_hub_sdk::export_transform!(tag);
/// ```
#[macro_export]
macro_rules! export_transform {
    ($hook:path) => {
        const _: () = $crate::__private::is_transform($hook);

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use ::std::{result::Result, string::String};
            use $crate::__private::bindings::transformer::exports::streaming_hub::plugin::transform as __wit;

            struct __Plugin;

            impl __wit::Guest for __Plugin {
                fn check_config(config: String) -> Result<(), String> {
                    $crate::__private::calls::check_transform($hook, &config)
                }

                fn transform(event: __wit::Event, config: String) -> Result<__wit::Event, String> {
                    $crate::__private::calls::transform($hook, event, &config)
                }
            }

            $crate::__private::bindings::transformer::__export_transformer!(
                __Plugin with_types_in $crate::__private::bindings::transformer
            );
        };
    };
}

/// Exports `fn(&Manifest, Option<&Manifest>, &Config) -> Result<Vec<Finding>>` as the validate hook.
///
/// The second argument is the last manifest that the hub accepted from this source. An error
/// refuses the manifest, as an error finding does.
///
/// ```
/// use streaming_hub_sdk::{Finding, Manifest, NoConfig, Result};
///
/// fn check(manifest: &Manifest, _: Option<&Manifest>, _: &NoConfig) -> Result<Vec<Finding>> {
///     let untyped = manifest.events.iter().filter(|entry| entry.schema.is_none());
///     Ok(untyped.map(|entry| Finding::error(&entry.pointer, "add a schema")).collect())
/// }
///
/// streaming_hub_sdk::export_validate!(check);
/// ```
#[macro_export]
macro_rules! export_validate {
    ($hook:path) => {
        const _: () = $crate::__private::is_validate($hook);

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use ::std::{result::Result, string::String};
            use $crate::__private::bindings::validator::exports::streaming_hub::plugin::validate as __wit;

            struct __Plugin;

            impl __wit::Guest for __Plugin {
                fn check_config(config: String) -> Result<(), String> {
                    $crate::__private::calls::check_validate($hook, &config)
                }

                fn validate(
                    manifest: __wit::Manifest,
                    previous: Option<__wit::Manifest>,
                    config: String,
                ) -> Result<Vec<__wit::Finding>, String> {
                    $crate::__private::calls::validate($hook, manifest, previous, &config)
                }
            }

            $crate::__private::bindings::validator::__export_validator!(
                __Plugin with_types_in $crate::__private::bindings::validator
            );
        };
    };
}
