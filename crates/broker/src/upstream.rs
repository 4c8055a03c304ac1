//! The way to the real servers: the HTTP client, and the logins for the code host.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, NoProxy, Proxy, RequestBuilder};
use rustls::{ClientConfig, RootCertStore};
use taint_services::origin::push::Pushed;
use taint_services::origin::{Api, Known, Logins, Origin};
use taint_services::project::GitSettings;
use taint_services::settings::Settings;
use taint_services::trust::Authorities;
use tokio::sync::OnceCell;
use tokio::task::block_in_place;
use url::Url;

use crate::authority::provider;
use crate::messages::Answer;

const MOST_REDIRECTS: usize = 5;
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);

pub struct Upstream {
    pub settings: Settings,
    git: GitSettings,
    trusted: Authorities,
    has_logins: bool,
    /// One that follows no redirect, for writes, and one that does.
    clients: [OnceLock<reqwest::Result<Client>>; 2],
}

pub struct CodeHost {
    pub origin: Origin,
    pub known: Mutex<Known>,
    pub pushed: Mutex<Pushed>,
    /// Set once the host has been asked what `origin` is a fork of.
    pub described: OnceCell<()>,
    /// The repository's address, after the host's redirects.
    pub git_url: OnceCell<String>,
    /// Held while a push is in memory.
    pub pushing: tokio::sync::Mutex<()>,
    /// For git, GitHub's API and GitLab's.
    logins: [OnceLock<Option<String>>; 3],
}

impl CodeHost {
    pub fn new(origin: Origin) -> Self {
        Self {
            known: Mutex::new(Known::of(&origin)),
            origin,
            pushed: Mutex::default(),
            described: OnceCell::new(),
            git_url: OnceCell::new(),
            pushing: Default::default(),
            logins: Default::default(),
        }
    }

    /// The logins that have been used so far, without their scheme.
    pub fn tokens(&self) -> impl Iterator<Item = String> {
        self.logins.iter().filter_map(|login| Some(login.get()?.as_ref()?.rsplit(' ').next()?.to_owned()))
    }
}

impl Upstream {
    pub fn new(settings: Settings, git: GitSettings, trusted: Authorities, has_logins: bool) -> Self {
        Self { settings, git, trusted, has_logins, clients: Default::default() }
    }

    fn client(&self, follows_redirects: bool) -> reqwest::Result<Client> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            self.trusted.0.iter().map(|certificate| certificate.as_slice().into()),
        );
        let tls = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has TLS 1.2 and 1.3");
        let tls = tls.with_root_certificates(Arc::new(roots)).with_no_client_auth();
        // A login does not follow a redirect to another host.
        let redirects = Policy::custom(move |attempt| {
            let is_safe = attempt.url().scheme() == "https"
                || attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
            if follows_redirects && is_safe && attempt.previous().len() <= MOST_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let proxies = ["http", "https"].map(|scheme| self.settings.proxy_for(scheme));
        let exempt = self
            .settings
            .variable("no_proxy")
            .or(self.settings.variable("NO_PROXY"))
            .and_then(NoProxy::from_string);
        let proxy =
            Proxy::custom(move |url| proxies[usize::from(url.scheme() == "https")].clone()).no_proxy(exempt);
        let client =
            Client::builder().tls_backend_preconfigured(tls).redirect(redirects).referer(false).proxy(proxy);
        // Some hosts serve git's protocol only to a client of that name.
        client
            .user_agent(concat!("git/2 taint-agent/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_PATIENCE)
            .build()
    }

    pub fn request(&self, method: Method, url: Url, login: Option<&str>) -> Result<RequestBuilder> {
        let is_read = method == Method::GET;
        let client = self.clients[usize::from(is_read)].get_or_init(|| self.client(is_read));
        let request = client.as_ref().map_err(|error| anyhow!("{error}"))?.request(method, url);
        Ok(login.into_iter().fold(request, |request, login| request.header("authorization", login)))
    }

    /// For git if `api` is None.
    pub fn login<'a>(&self, host: &'a CodeHost, api: Option<Api>) -> Option<&'a str> {
        let logins = Logins::new(&host.origin, &self.settings, &self.git);
        let find = || match api {
            _ if !self.has_logins || !host.origin.is_trusted => None,
            None => logins.for_git(),
            Some(api) => logins.token(api).map(|token| format!("Bearer {token}")),
        };
        block_in_place(|| host.logins[api.map_or(0, |api| 1 + api as usize)].get_or_init(find).as_deref())
    }
}

/// An error leaves the address out, which after a redirect can hold a token.
pub async fn send(request: RequestBuilder) -> Result<Answer> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    Ok(response.into())
}
