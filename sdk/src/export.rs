//! The macros that export a function as a hook. Natively they only check its signature.

use serde::de::DeserializeOwned;

use crate::{Delivery, Event, Finding, Manifest, Request, Response, Result, Verdict};

/// A match hook.
pub type MatchFn<C> = fn(&Event, &C) -> Result<bool>;
/// A transform hook.
pub type TransformFn<C> = fn(Event, &C) -> Result<Event>;
/// A request hook.
pub type RequestFn<C> = fn(&Event, &C, &Delivery) -> Result<Request>;
/// A response hook.
pub type ResponseFn<C> = fn(&Response, &Event, &C) -> Result<Option<Verdict>>;
/// A validate hook.
pub type ValidateFn<C> = fn(&Manifest, Option<&Manifest>, &C) -> Result<Vec<Finding>>;

/// Compiles only for a match hook.
pub const fn is_match<C: DeserializeOwned>(_: MatchFn<C>) {}
/// Compiles only for a transform hook.
pub const fn is_transform<C: DeserializeOwned>(_: TransformFn<C>) {}
/// Compiles only for a request hook.
pub const fn is_request<C: DeserializeOwned>(_: RequestFn<C>) {}
/// Compiles only for a response hook.
pub const fn is_response<C: DeserializeOwned>(_: ResponseFn<C>) {}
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

/// Exports `fn(&Event, &Config, &Delivery) -> Result<Request>` as the request hook.
///
/// An error sends nothing, and the delivery is retried.
#[macro_export]
macro_rules! export_request {
    ($hook:path) => {
        const _: () = $crate::__private::is_request($hook);

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use ::std::{result::Result, string::String};
            use $crate::__private::bindings::requester::exports::streaming_hub::plugin::request as __wit;

            struct __Plugin;

            impl __wit::Guest for __Plugin {
                fn check_config(config: String) -> Result<(), String> {
                    $crate::__private::calls::check_request($hook, &config)
                }

                fn request(
                    event: __wit::Event,
                    config: String,
                    delivery: __wit::Delivery,
                ) -> Result<__wit::Changes, String> {
                    $crate::__private::calls::request($hook, event, &config, delivery)
                }
            }

            $crate::__private::bindings::requester::__export_requester!(
                __Plugin with_types_in $crate::__private::bindings::requester
            );
        };
    };
}

/// Exports `fn(&Response, &Event, &Config) -> Result<Option<Verdict>>` as the response hook.
///
/// `None` leaves the answer to the hub. An error fails the attempt, and the delivery is retried.
#[macro_export]
macro_rules! export_response {
    ($hook:path) => {
        const _: () = $crate::__private::is_response($hook);

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use ::std::{result::Result, string::String};
            use $crate::__private::bindings::responder::exports::streaming_hub::plugin::response as __wit;

            struct __Plugin;

            impl __wit::Guest for __Plugin {
                fn check_config(config: String) -> Result<(), String> {
                    $crate::__private::calls::check_response($hook, &config)
                }

                fn response(
                    answer: __wit::Answer,
                    event: __wit::Event,
                    config: String,
                ) -> Result<Option<__wit::Verdict>, String> {
                    $crate::__private::calls::response($hook, answer, event, &config)
                }
            }

            $crate::__private::bindings::responder::__export_responder!(
                __Plugin with_types_in $crate::__private::bindings::responder
            );
        };
    };
}

/// Describes the plugin to those who might use it. The second argument is an example of its config, as JSON text.
///
/// ```
/// streaming_hub_sdk::export_about!("Lets through large transfers.", r#"{"minimum": "1000.00"}"#);
/// ```
#[macro_export]
macro_rules! export_about {
    ($description:expr $(,)?) => {
        $crate::export_about!($description, "null");
    };
    ($description:expr, $example:expr $(,)?) => {
        const _: [&str; 2] = [$description, $example];

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use $crate::__private::bindings::describer::exports::streaming_hub::plugin::about as __wit;

            struct __Plugin;

            impl __wit::Guest for __Plugin {
                fn about() -> ::std::string::String {
                    $crate::__private::calls::about($description, $example)
                }
            }

            $crate::__private::bindings::describer::__export_describer!(
                __Plugin with_types_in $crate::__private::bindings::describer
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
