//! An owner's apps: the list, and each one's page.

use std::{sync::Arc, time::Duration};

use askama::Template;
use axum::{
    Form,
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, request::Parts},
};
use serde::Deserialize;

use super::{
    chart::Chart,
    page::{Halt, Page, redirect, refusal, render},
    site::Site,
};
use crate::{
    accounts::{
        apps::{AppRow, Changes},
        owners::Owner,
    },
    base::clock,
};

const LONGEST_OVERLAP_HOURS: u64 = 7 * 24;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    name: String,
    hosts: String,
}

#[derive(Deserialize)]
pub struct Rotation {
    overlap_hours: u64,
}

#[derive(Template)]
#[template(path = "apps.html")]
struct List<'a> {
    email: &'a str,
    apps: Vec<AppRow>,
    typed: Fields,
    problem: &'a Option<String>,
}

#[derive(Template)]
#[template(path = "app.html")]
struct Detail<'a> {
    email: &'a str,
    app: &'a AppRow,
    environment: String,
    /// How much longer the old secret works.
    overlap: Option<String>,
    chart: Chart,
    typed: Fields,
    problem: &'a Option<String>,
}

/// The app that the path names, if it is the signed-in owner's.
pub struct Owned(AppRow);

impl FromRequestParts<Arc<Site>> for Owned {
    type Rejection = Halt;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Halt> {
        let missing = || Halt::Notice(StatusCode::NOT_FOUND, "You have no such app.".into());
        let owner = Owner::from_request_parts(parts, site).await?;
        let Path(id) = Path::from_request_parts(parts, site).await.map_err(|_| missing())?;
        site.database.app(id).await?.filter(|app| app.owner_id == owner.id).map(Self).ok_or_else(missing)
    }
}

pub async fn list(State(site): State<Arc<Site>>, owner: Owner) -> Page {
    list_page(&site, &owner, Fields::default(), None).await
}

pub async fn create(State(site): State<Arc<Site>>, owner: Owner, Form(typed): Form<Fields>) -> Page {
    match refusal(site.database.create_app(Some(owner.id), typed.changes()).await)? {
        Ok(id) => changed(&site, &path(id)).await,
        Err(problem) => list_page(&site, &owner, typed, Some(problem)).await,
    }
}

pub async fn show(State(site): State<Arc<Site>>, Owned(app): Owned) -> Page {
    detail_page(&site, &app, Fields { name: app.name.clone(), hosts: app.hosts.replace(' ', "\n") }, None).await
}

pub async fn change(State(site): State<Arc<Site>>, Owned(app): Owned, Form(typed): Form<Fields>) -> Page {
    let mut changes = typed.changes();
    // The hosts are then the operator's limit on where the app may go inside the network.
    changes.hosts.take_if(|_| app.private_networks != 0);
    match refusal(site.database.change_app(app.id, changes).await)? {
        Ok(()) => changed(&site, &path(app.id)).await,
        Err(problem) => detail_page(&site, &app, typed, Some(problem)).await,
    }
}

pub async fn rotate(State(site): State<Arc<Site>>, Owned(app): Owned, Form(rotation): Form<Rotation>) -> Page {
    let overlap = Duration::from_hours(rotation.overlap_hours.min(LONGEST_OVERLAP_HOURS));
    site.database.rotate_secret(app.id, overlap).await?;
    changed(&site, &path(app.id)).await
}

pub async fn delete(State(site): State<Arc<Site>>, Owned(app): Owned) -> Page {
    site.database.delete_app(app.id).await?;
    changed(&site, "/account").await
}

impl Fields {
    fn changes(&self) -> Changes {
        Changes { name: Some(self.name.clone()), hosts: Some(self.hosts.clone()), ..Changes::default() }
    }
}

fn path(id: i64) -> String {
    format!("/account/apps/{id}")
}

/// By the time the next page shows, the change holds on this gateway.
async fn changed(site: &Site, next: &str) -> Page {
    site.sync.read_apps().await;
    redirect(next)
}

async fn list_page(site: &Site, owner: &Owner, typed: Fields, problem: Option<String>) -> Page {
    let apps = site.database.apps_of(owner.id).await?;
    render(&List { email: &owner.email, apps, typed, problem: &problem }, &problem)
}

async fn detail_page(site: &Site, app: &AppRow, typed: Fields, problem: Option<String>) -> Page {
    let minutes = clock::until(app.old_secret_until as u64).as_secs().div_ceil(60);
    let page = Detail {
        email: &app.owner_email,
        environment: app.environment(&site.url),
        overlap: (minutes > 0).then(|| format!("{} h {} min", minutes / 60, minutes % 60)),
        chart: Chart::of(&site.database, app.id).await?,
        app,
        typed,
        problem: &problem,
    };
    render(&page, &problem)
}
