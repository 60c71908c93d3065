//! Who may see a page or send a form.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::Next,
};
use tower_sessions::Session;
use url::Url;

use super::{
    page::{Halt, Page},
    site::Site,
};
use crate::accounts::owners::Owner;

const PATIENCE: Duration = Duration::from_secs(15);
const OWNER: &str = "owner";

/// Refuses forms from other sites, and gives up on a database or a sender that hangs.
pub async fn admit(State(site): State<Arc<Site>>, request: Request, next: Next) -> Page {
    if !request.method().is_safe() && !is_from_our_page(&site.url, request.headers()) {
        let sentence =
            format!("This form was not sent from one of our pages. Go to {}/account and try again.", site.url);
        return Err(Halt::Notice(StatusCode::FORBIDDEN, sentence));
    }
    tokio::time::timeout(PATIENCE, next.run(request)).await.map_err(Halt::unavailable)
}

/// A browser names the sending page's origin on every POST, and no page can forge or drop the header.
fn is_from_our_page(site_url: &str, headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let (Some(origin), Ok(site)) = (text(header::ORIGIN), Url::parse(site_url)) else { return false };
    origin == site.origin().ascii_serialization()
        || text(header::HOST).is_some_and(|host| origin == format!("{}://{host}", site.scheme()))
}

pub async fn remember(session: &Session, owner: &Owner) -> Result<(), Halt> {
    // An id that somebody else planted before the sign-in is no use to them after it.
    session.cycle_id().await?;
    Ok(session.insert(OWNER, (owner.id, owner.stamp())).await?)
}

impl FromRequestParts<Arc<Site>> for Owner {
    type Rejection = Halt;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Halt> {
        let session = parts.extensions.get::<Session>().ok_or(Halt::SignedOut)?;
        let (id, stamp): (i64, String) = session.get(OWNER).await?.ok_or(Halt::SignedOut)?;
        site.database.owner(id).await?.filter(|owner| owner.stamp() == stamp).ok_or(Halt::SignedOut)
    }
}
