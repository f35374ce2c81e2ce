//! What the operator's transforms must keep to, so that what they withhold stays withheld.

use super::Module;
use crate::{
    event::{Event, is_extension},
    subscription::{Link, Rules},
};

/// Says why the output of one of the operator's transforms may not be shown to the tenant.
pub fn check_output(
    rules: &Rules,
    link: &Link,
    module: &Module,
    given: &Event,
    output: &Event,
) -> Result<(), String> {
    // The tenant's filters run before any transform, so they could guess the attribute one character at a time.
    let is_withheld = |name: &str| rules.withheld().iter().any(|withheld| withheld.as_ref() == name);
    let mut extensions =
        given.attributes().iter().filter(|(name, _)| is_extension(name) && !is_withheld(name));
    if let Some((name, _)) = extensions.find(|(name, value)| output.get(name) != Some(value)) {
        return Err(format!(
            "it removed or changed the extension `{name}`, which the tenant's filters can still see: \
             list it in `withheld_attributes`"
        ));
    }

    // In JavaScript, deleting a member of a text does nothing, and is no error.
    if module.is_script()
        && !link.pass_other_data
        && given.unstructured_data().is_some_and(|data| output.unstructured_data() == Some(data))
    {
        return Err("the data is no JSON object or list, and the script left it as it was: \
                    if that is meant, give its entry `\"pass_other_data\": true`"
            .into());
    }
    Ok(())
}

/// Why a subscription may not use a plugin that the operator applies to its tenant. The plugin may hold a key, and
/// a tenant that could run it on values of its own could reverse its tokens by guessing.
pub const RESERVED: &str = "the operator applies it to your events, so a subscription may not use it";

/// Whether `link`, in a subscription, runs the very file that one of the rules runs.
pub fn is_reserved(rules: &Rules, link: &Link) -> bool {
    rules.transforms().iter().any(|rule| rule.digest == link.digest && !rule.plugin.is_bundled())
}
