//! What the operator's transforms must keep to, so that what they withhold stays withheld.

use super::{Host, LoadError, Module};
use crate::{
    event::{Event, is_extension},
    store::bounded,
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
        && given
            .unstructured_data()
            .is_some_and(|data| output.unstructured_data() == Some(data) || is_spelled_out(output))
    {
        return Err("the data is no JSON object or list, and the script left it as it was: \
                    if that is meant, give its entry `\"pass_other_data\": true`"
            .into());
    }
    Ok(())
}

/// `const {pin, ...rest} = event.data` makes an object of a text, with a member for each character.
fn is_spelled_out(output: &Event) -> bool {
    output.data().is_some_and(|data| data.starts_with(br#"{"0":""#))
}

/// Why a subscription may not use a plugin that is in a tenant's rules. The plugin may hold a key, and a tenant that
/// could run it on values of its own could reverse its tokens by guessing.
pub const RESERVED: &str = "the operator applies it as a rule, so a subscription may not use it";

impl Host {
    /// Whether `link`, in a subscription, runs a plugin of its tenant's rules, in any of the plugin's versions.
    pub(super) async fn is_reserved(&self, rules: &Rules, link: &Link) -> Result<bool, LoadError> {
        let mut applied = rules.transforms().iter().filter(|rule| !rule.plugin.is_bundled());
        if applied.clone().any(|rule| rule.digest == link.digest) {
            return Ok(true);
        }
        let Some(digest) = link.digest.as_ref().filter(|_| applied.any(|rule| rule.plugin == link.plugin))
        else {
            return Ok(false);
        };
        // The tenant may have a plugin of its own with that name.
        let find = async {
            bounded(self.store.find_plugin(None, &link.plugin, Some(digest)))
                .await
                .map(|upload| upload.is_some())
        };
        let is_operators = self.operators_uploads.try_get_with((link.plugin.clone(), digest.clone()), find);
        Box::pin(is_operators).await.map_err(LoadError::Store)
    }
}
