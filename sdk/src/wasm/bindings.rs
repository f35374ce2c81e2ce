//! Bindings generated from the WIT, one world per hook, so a plugin exports only what it has.
#![allow(missing_docs)]

pub mod matcher {
    wit_bindgen::generate!({
        world: "match-plugin",
        pub_export_macro: true,
        export_macro_name: "__export_matcher",
    });
}

pub mod transformer {
    wit_bindgen::generate!({
        world: "transform-plugin",
        pub_export_macro: true,
        export_macro_name: "__export_transformer",
        with: {
            "streaming-hub:plugin/types@1.1.0": super::matcher::streaming_hub::plugin::types,
        },
    });
}

pub mod requester {
    wit_bindgen::generate!({
        world: "request-plugin",
        pub_export_macro: true,
        export_macro_name: "__export_requester",
        with: {
            "streaming-hub:plugin/types@1.1.0": super::matcher::streaming_hub::plugin::types,
        },
    });
}

pub mod responder {
    wit_bindgen::generate!({
        world: "response-plugin",
        pub_export_macro: true,
        export_macro_name: "__export_responder",
        with: {
            "streaming-hub:plugin/types@1.1.0": super::matcher::streaming_hub::plugin::types,
        },
    });
}

pub mod describer {
    wit_bindgen::generate!({
        world: "described-plugin",
        pub_export_macro: true,
        export_macro_name: "__export_describer",
    });
}

pub mod validator {
    wit_bindgen::generate!({
        world: "validate-plugin",
        pub_export_macro: true,
        export_macro_name: "__export_validator",
    });
}
