//! `sidefetch apps`: the operator's hand on hosted apps.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand, builder::BoolishValueParser, value_parser};

use super::output::print;
use crate::{
    accounts::{
        self,
        apps::{AppRow, Changes, State},
        database::Database,
        usage,
    },
    config::{Config, settings::DATABASE_URL},
};

#[derive(Subcommand)]
pub enum Action {
    /// Make an app, and print its settings
    Create {
        name: String,
        /// The account that is to own it
        #[arg(long, value_name = "EMAIL")]
        owner: Option<String>,
        #[command(flatten)]
        terms: TermArgs,
    },
    /// List the apps, without their secrets
    List,
    /// Print an app's settings, with its secret
    Show(Named),
    /// Change an app's name, allowed hosts or quotas
    Update {
        #[command(flatten)]
        named: Named,
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        terms: TermArgs,
    },
    /// Give an app a new secret, and print its settings
    Rotate {
        #[command(flatten)]
        named: Named,
        /// How long the present secret goes on working; 0s ends it now
        #[arg(long, default_value = "24h", value_parser = humantime::parse_duration)]
        overlap: Duration,
    },
    /// Refuse an app's requests and close its sockets
    Disable(Named),
    /// Serve a disabled app again
    Enable(Named),
    /// Delete an app for good; its usage is kept
    Delete(Named),
    /// Print each app's usage on each day as CSV
    Usage {
        /// The first day, in UTC
        #[arg(long, value_name = "YYYY-MM-DD", value_parser = day)]
        from: Option<String>,
        /// The last day, in UTC
        #[arg(long, value_name = "YYYY-MM-DD", value_parser = day)]
        to: Option<String>,
    },
    /// Print a link with which one person can sign up within a week
    Invite,
    /// Print a link with which an owner can set a new password within a week
    ResetPassword { email: String },
}

#[derive(Args)]
pub struct Named {
    /// The app's id, key or name
    app: String,
}

#[derive(Args)]
pub struct TermArgs {
    /// The only hosts that it may fetch, such as api.example.com,*.example.org; "" allows any
    #[arg(long)]
    hosts: Option<String>,
    /// Let it fetch from SIDEFETCH_ALLOW_NETWORKS
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    private_networks: Option<bool>,
    /// Requests and events a second on each gateway [a new app: 100]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Fetches that each gateway may have queued or running for it [a new app: 100]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    in_flight: Option<u32>,
    /// Sockets and long polls on each gateway [a new app: 1000]
    #[arg(long)]
    sockets: Option<u32>,
}

impl TermArgs {
    fn changes(self, name: Option<String>) -> Changes {
        let Self { hosts, private_networks, rate, in_flight, sockets } = self;
        Changes { name, hosts, private_networks, requests_a_second: rate, in_flight, sockets }
    }
}

fn day(text: &str) -> Result<String, &'static str> {
    let parsed = humantime::parse_rfc3339(&format!("{}T00:00:00Z", text.trim()));
    parsed.map(|_| text.trim().into()).map_err(|_| "write a day such as 2027-01-31")
}

pub async fn run(config: &Config, action: Action) -> Result<()> {
    let database =
        config.database()?.ok_or_else(|| DATABASE_URL.wrong("set it to a SQLite path or a PostgreSQL URL"))?;
    let output = act(&database, config.gateway_url(), action).await.map_err(|error| match error.downcast() {
        Ok(accounts::error::Error::Failed(cause)) => DATABASE_URL.wrong(format!("{cause:#}")),
        Ok(refusal) => refusal.into(),
        Err(error) => error,
    });
    print(output?)
}

async fn act(database: &Database, url: &str, action: Action) -> Result<Vec<u8>> {
    let environment = async |id| anyhow::Ok(database.app(id).await?.context("the app is gone")?.environment(url));
    let link =
        async |owner| anyhow::Ok(format!("{url}/account/sign-up?invitation={}\n", database.invite(owner).await?));
    let owner_id = async |email: String| {
        anyhow::Ok(database.owner_by_email(&email).await?.with_context(|| format!("{email} has no account"))?.id)
    };
    let text = match action {
        Action::Create { name, owner, terms } => {
            let owner = match owner {
                Some(email) => Some(owner_id(email).await?),
                None => None,
            };
            environment(database.create_app(owner, terms.changes(Some(name))).await?).await?
        }
        Action::List => table(&database.apps().await?)?,
        Action::Show(named) => environment(named.find(database).await?).await?,
        Action::Update { named, name, terms } => {
            let id = named.find(database).await?;
            database.change_app(id, terms.changes(name)).await?;
            table(database.app(id).await?.as_slice())?
        }
        Action::Rotate { named, overlap } => {
            let id = named.find(database).await?;
            database.rotate_secret(id, overlap).await?;
            environment(id).await?
        }
        Action::Disable(named) => {
            database.set_state(named.find(database).await?, State::Disabled).await?;
            "Disabled.\n".into()
        }
        Action::Enable(named) => {
            database.set_state(named.find(database).await?, State::Active).await?;
            "Enabled.\n".into()
        }
        Action::Delete(named) => {
            database.delete_app(named.find(database).await?).await?;
            "Deleted.\n".into()
        }
        Action::Usage { from, to } => {
            let (from, to) = (from.as_deref().unwrap_or("0000-01-01"), to.as_deref().unwrap_or("9999-12-31"));
            if from > to {
                bail!("--from is after --to");
            }
            return usage::to_csv(&database.usage(None, from, to).await?);
        }
        Action::Invite => link(None).await?,
        Action::ResetPassword { email } => link(Some(owner_id(email).await?)).await?,
    };
    Ok(text.into())
}

impl Named {
    /// An id or key comes first, since an owner can name an app after another's id.
    async fn find(&self, database: &Database) -> Result<i64> {
        let (apps, given) = (database.apps().await?, self.app.trim());
        if let Some(app) = apps.iter().find(|app| app.id.to_string() == given || app.public_key == given) {
            return Ok(app.id);
        }
        match apps.iter().filter(|app| app.name == given).collect::<Vec<_>>()[..] {
            [app] => Ok(app.id),
            [] => Err(anyhow!("no app has the id, key or name `{given}`: see `sidefetch apps list`")),
            _ => Err(anyhow!("several apps are named `{given}`: give the id from `sidefetch apps list`")),
        }
    }
}

fn table(apps: &[AppRow]) -> Result<String> {
    use std::io::Write;
    let mut table = tabwriter::TabWriter::new(Vec::new());
    writeln!(table, "ID\tNAME\tSTATE\tOWNER\tKEY\tRATE\tIN FLIGHT\tSOCKETS\tPRIVATE NETWORKS\tHOSTS")?;
    for AppRow {
        id,
        name,
        state,
        owner_email,
        public_key,
        requests_a_second,
        in_flight,
        sockets,
        hosts,
        private_networks,
        ..
    } in apps
    {
        let owner = if owner_email.is_empty() { "-" } else { owner_email };
        let (private, hosts) =
            (if *private_networks == 0 { "no" } else { "yes" }, if hosts.is_empty() { "any" } else { hosts });
        writeln!(
            table,
            "{id}\t{name}\t{state}\t{owner}\t{public_key}\t{requests_a_second}/s\t{in_flight}\t{sockets}\t{private}\t{hosts}"
        )?;
    }
    Ok(String::from_utf8(table.into_inner()?)?)
}
