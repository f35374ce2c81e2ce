//! A sink that its owner reads with `GET /v1/events`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{subscription::InputError, time::duration::Span};

const SHORTEST_IDLE: Span = Span::seconds(1);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pull {
    /// The subscription is deleted once nobody has read it for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_after_idle: Option<Span>,
}

impl Pull {
    pub(super) fn clean(&self) -> Result<(), InputError> {
        if self.expires_after_idle.is_some_and(|idle| idle < SHORTEST_IDLE) {
            let problem = format!("must be {SHORTEST_IDLE} at least");
            return Err(InputError::invalid("sink.expires_after_idle", problem));
        }
        Ok(())
    }
}
